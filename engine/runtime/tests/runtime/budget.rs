use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use spinwire_runtime::Budget;

#[test]
fn admits_up_to_its_limit_and_takes_back_what_is_dropped() {
    let budget = Budget::new(100);
    let first = budget.try_spill(60).unwrap();
    let second = budget.clone().try_spill(40).unwrap();
    assert_eq!(*second, [0; 40]);
    assert!(budget.try_spill(1).is_none());
    assert!(budget.try_spill(usize::MAX).is_none());
    drop(first);
    assert!(budget.try_spill(61).is_none());
    assert!(budget.try_spill(60).is_some());
}

#[test]
fn an_empty_account_is_admitted_one_spill_of_any_size() {
    let budget = Budget::new(100);
    let large = budget.try_spill(1000).unwrap();
    assert!(budget.try_spill(1).is_none());
    drop(large);
    assert!(budget.try_spill(1000).is_some());
}

#[test]
fn siblings_share_the_limit_but_cannot_starve_each_other() {
    let sending = Budget::new(100);
    let receiving = sending.sibling();
    let backlog = sending.try_spill(100).unwrap();
    let _first = receiving.try_spill(50).unwrap();
    assert!(receiving.try_spill(50).is_none());
    drop(backlog);
    assert!(receiving.try_spill(50).is_some());
}

#[test]
fn a_limit_of_zero_admits_nothing() {
    let budget = Budget::new(0);
    assert!(budget.is_zero());
    assert!(budget.try_spill(1).is_none());
}

#[test]
fn a_forced_spill_is_charged() {
    let budget = Budget::new(100);
    let _held = budget.try_spill(1);
    let forced = budget.force_spill(500);
    assert!(budget.try_spill(1).is_none());
    drop(forced);
    assert!(budget.try_spill(99).is_some());
}

#[test]
fn racing_threads_cannot_both_take_the_last_room() {
    let budget = Budget::new(2);
    let _held = budget.try_spill(1);
    let holders = AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                for _spill in (0..500_000).filter_map(|_| budget.try_spill(1)) {
                    assert_eq!(holders.fetch_add(1, SeqCst), 0);
                    holders.fetch_sub(1, SeqCst);
                }
            });
        }
    });
    assert!(budget.try_spill(1).is_some());
}
