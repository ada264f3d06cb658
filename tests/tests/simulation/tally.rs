//! How often the interesting things really happened. A check proves nothing if they never do.

use std::cell::RefCell;
use std::fmt;

macro_rules! happenings {
    ($($name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Happening {
            $($name,)*
        }

        const ALL: &[Happening] = &[$(Happening::$name,)*];
    };
}

happenings! {
    SeedPassed,
    Step,

    SplitRead,
    ShortWrite,
    FullSocketBuffer,
    LinkCut,
    HalfOpenLink,
    BytesLostInFlight,
    Pause,
    ClientGaveUpOnSilence,
    BrokerGaveUpOnSilence,
    ProcessDeath,
    PowerLoss,
    CrashInDiskStep,
    CrashInRecovery,
    BrokerCrashedUnsynced,
    OrderlyStop,
    OrderlyClose,
    QueueDisabled,
    SpoolSyncFailed,
    SegmentReclaimed,
    SpoolCompacted,
    FullSpoolDrained,

    Acknowledged,
    RejectedOverQuota,
    RejectedOnShutdown,
    RejectedOnFullDisk,
    Unconfirmed,
    BackPressure,
    Overflow,
    Retransmission,
    PublishedFromHandler,
    JournalFull,
    JournalResent,
    JournalLostTail,

    Delivered,
    DeliveredDirect,
    DeliveredFromTemporaryQueue,
    DirectMessageQueued,
    Redelivered,
    DuplicateDroppedByClient,
    SettledAsFailed,
    SettledAsRejected,
    SettledOutOfOrder,
    SettledAfterOutage,
    StandbyTookOver,
    FlowStopped,
    FlowUnbound,

    Committed,
    CommittedAcrossOutage,
    CommitRefused,
    RolledBackAsAsked,
    UnansweredCommitWhole,
    UnansweredCommitAbsent,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Tally([u64; ALL.len()]);

thread_local! {
    static TALLY: RefCell<Tally> = RefCell::default();
}

impl Happening {
    pub(crate) fn count(self) {
        self.add(1);
    }

    pub(crate) fn count_if(self, has_happened: bool) {
        self.add(has_happened.into());
    }

    pub(crate) fn add(self, times: u64) {
        TALLY.with_borrow_mut(|tally| tally.0[self as usize] += times);
    }
}

/// What has happened on this thread since the last call.
pub(crate) fn take() -> Tally {
    TALLY.take()
}

impl Default for Tally {
    fn default() -> Self {
        Self([0; ALL.len()])
    }
}

impl Tally {
    pub(crate) fn merge(&mut self, other: &Self) {
        for (sum, times) in self.0.iter_mut().zip(other.0) {
            *sum += times;
        }
    }

    pub(crate) fn missing(&self) -> Vec<Happening> {
        let all = ALL.iter().copied();
        all.filter(|&it| self.0[it as usize] == 0).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = ALL.iter().zip(self.0);
        lines.try_for_each(|(happening, times)| writeln!(f, "{times:>12} {happening:?}"))
    }
}
