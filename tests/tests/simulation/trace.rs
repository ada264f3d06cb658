//! A readable account of one run, with the product's own log. It costs nothing unless recorded.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};

use spinwire_runtime::Nanos;

thread_local! {
    static TEXT: RefCell<Option<String>> = const { RefCell::new(None) };
    static SPEAKER: Cell<(Nanos, &'static str)> = const { Cell::new((Nanos(0), "")) };
}

macro_rules! trace {
    ($($text:tt)*) => {
        if $crate::trace::is_on() {
            $crate::trace::write(format_args!($($text)*));
        }
    };
}

pub(crate) fn is_on() -> bool {
    TEXT.with_borrow(Option::is_some)
}

/// Sets the time and the party that head the next lines.
pub(crate) fn enter(now: Nanos, party: &'static str) {
    SPEAKER.set((now, party));
}

pub(crate) fn write(line: fmt::Arguments<'_>) {
    let (now, party) = SPEAKER.get();
    let seconds = (now - Nanos(0)).as_secs_f64();
    TEXT.with_borrow_mut(|text| {
        let text = text.as_mut().expect("it is being recorded");
        writeln!(text, "{seconds:11.6} {party:6} {line}").expect("a string has room");
    });
}

pub(crate) fn record<T>(run: impl FnOnce() -> T) -> (String, T) {
    if log::set_logger(&ProductLog).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
    TEXT.set(Some(String::new()));
    let result = run();
    (TEXT.take().unwrap_or_default(), result)
}

struct ProductLog;

impl log::Log for ProductLog {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        is_on()
    }

    fn log(&self, record: &log::Record<'_>) {
        trace!("logs: {}", record.args());
    }

    fn flush(&self) {}
}
