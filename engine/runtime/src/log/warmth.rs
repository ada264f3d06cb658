//! Which records are in memory: those of the newest segments, and a few windows on the backlog.

use std::collections::VecDeque;
use std::ops::Range;

use super::disk::Segment;
use super::shared::State;

/// The writer's segment and the one before it stay in memory.
pub(super) const WARM_SEGMENTS: usize = 2;
const MAX_WINDOWS: usize = 64;
/// Binds only when single records make windows large.
const MAX_WINDOW_BYTES: u64 = 256 << 20;
/// Few enough that a window is not pushed out before its reader has come back for it.
const MAX_REQUESTS: usize = MAX_WINDOWS / 2;

/// Whole records of one segment that have been read ahead.
#[derive(Clone, Debug)]
pub(super) struct Window {
    pub(super) span: Range<u64>,
    /// Where the next window begins, until that has been asked for.
    pub(super) sequel: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Warmth {
    /// Oldest first.
    windows: VecDeque<Window>,
    requests: VecDeque<u64>,
    any_untidy: bool,
}

impl Warmth {
    pub(super) fn new() -> Self {
        Self {
            windows: VecDeque::with_capacity(MAX_WINDOWS + 1),
            requests: VecDeque::with_capacity(MAX_REQUESTS),
            any_untidy: false,
        }
    }

    /// A request that finds no room is dropped: those before it will cause a notification.
    fn request(&mut self, position: u64) -> bool {
        let accepted = self.requests.len() < MAX_REQUESTS && !self.requests.contains(&position);
        if accepted {
            self.requests.push_back(position);
        }
        accepted
    }

    fn is_overfull(&self) -> bool {
        let sizes = self.windows.iter().map(|w| w.span.end - w.span.start);
        self.windows.len() > MAX_WINDOWS || sizes.sum::<u64>() > MAX_WINDOW_BYTES
    }
}

impl State {
    fn is_recent(&self, position: u64) -> bool {
        let oldest = self.segments.len().saturating_sub(WARM_SEGMENTS);
        position >= self.segments[oldest].segment.base
    }

    /// Whether `position` is warm, and whether the worker has been given something to read.
    pub(super) fn approach(&mut self, position: u64) -> (bool, bool) {
        if self.is_recent(position) {
            return (true, false);
        }
        let mut windows = self.warmth.windows.iter_mut().rev();
        match windows.find(|window| window.span.contains(&position)) {
            Some(window) => {
                let past_half = position - window.span.start >= window.span.end - position;
                let sequel = window.sequel.take_if(|_| past_half);
                (true, sequel.is_some_and(|next| self.warmth.request(next)))
            }
            None => (false, self.warmth.request(position)),
        }
    }

    /// The oldest request, and its segment unless there is no longer anything to read.
    pub(super) fn next_request(&mut self) -> Option<(u64, Option<Segment>)> {
        let position = self.warmth.requests.pop_front()?;
        let mut windows = self.warmth.windows.iter();
        let warm = self.is_recent(position) || windows.any(|w| w.span.contains(&position));
        let needed = !warm && position >= self.released;
        Some((position, needed.then(|| self.segment_at(position))))
    }

    pub(super) fn add_window(&mut self, window: Window) {
        self.warmth.windows.push_back(window);
        while self.warmth.is_overfull()
            && let Some(oldest) = self.warmth.windows.pop_front()
        {
            self.mark_untidy(self.index_of(oldest.span.start));
        }
    }

    pub(super) fn mark_untidy(&mut self, index: usize) {
        if index + WARM_SEGMENTS < self.segments.len() {
            self.segments[index].untidy = true;
            self.warmth.any_untidy = true;
        }
    }

    pub(super) fn next_untidy(&mut self) -> Option<Segment> {
        if !self.warmth.any_untidy {
            return None;
        }
        let found = self.segments.iter_mut().find(|used| used.untidy);
        self.warmth.any_untidy = found.is_some();
        let used = found?;
        used.untidy = false;
        Some(used.segment)
    }

    /// The first window that ends after `position`.
    pub(super) fn window_after(&self, position: u64) -> Option<Range<u64>> {
        let spans = self.warmth.windows.iter().map(|window| &window.span);
        let later = spans.filter(|span| span.end > position);
        later.min_by_key(|span| span.start).cloned()
    }
}
