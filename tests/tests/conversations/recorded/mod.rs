//! One test for each conversation of `data/guaranteed.jsonl`, under the conversation's name.

pub(crate) mod binding;
pub(crate) mod consuming;
pub(crate) mod endpoints;
pub(crate) mod publishing;
pub(crate) mod transactions;
