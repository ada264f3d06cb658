//! An inline and a detached session behind one interface.

use std::time::Duration;

use spinwire::{Detached, Handler, Inline, InlineSession, Mode, Receiver, Session};

pub(super) trait Link {
    type Mode: Mode;

    fn session(&mut self) -> &mut Session<Self::Mode>;
    fn poll(&mut self, handler: &mut impl Handler) -> usize;
    fn wait(&mut self, timeout: Duration) -> bool;
}

macro_rules! link {
    ($type:ident, $mode:ident, $session:expr) => {
        impl Link for $type {
            type Mode = $mode;

            fn session(&mut self) -> &mut Session<$mode> {
                $session(self)
            }

            fn poll(&mut self, handler: &mut impl Handler) -> usize {
                self.poll_with(handler)
            }

            fn wait(&mut self, timeout: Duration) -> bool {
                $type::wait(self, timeout)
            }
        }
    };
}

link!(InlineSession, Inline, std::convert::identity);
link!(Receiver, Detached, Receiver::session);
