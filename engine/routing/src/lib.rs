//! An index from SMF topic filters to subscribers.
