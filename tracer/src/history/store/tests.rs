use super::*;
use crate::history::testing::{BOUNDS, DAY, at, event, kill};
use oomtrace_core::event::MIB;

fn append(store: &Store, events: impl IntoIterator<Item = Event>, now: i64) {
    let events: Vec<_> = events.into_iter().map(Arc::new).collect();
    store.append(&events, Bounds { bytes: MIB, ..BOUNDS }, at(now)).unwrap();
}

fn actions(store: &Store) -> Vec<Action> {
    store
        .events("SELECT id FROM events ORDER BY id", [])
        .unwrap()
        .iter()
        .map(Event::action)
        .collect()
}

#[test]
fn kills_outlive_routine_events_and_the_current_runs_start_outlives_both() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("history.db")).unwrap();
    let start = Event::new(Action::TracerStart, at(0));
    append(&store, [start, kill(1, 1000, 1), event(Action::JobEnd, 1, 1000, 2)], 2);
    append(&store, [], 31 * DAY);
    assert_eq!(actions(&store), [Action::TracerStart, Action::OomKill]);
    append(&store, [], 181 * DAY);
    assert_eq!(actions(&store), [Action::TracerStart]);
}

#[test]
fn a_flood_of_routine_events_keeps_the_file_within_its_size_and_evicts_no_kill() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("history.db");
    let store = Store::open(&path).unwrap();
    append(&store, [kill(1, 1000, 0)], 0);
    append(&store, (2..10_000).map(|job| event(Action::JobEnd, job, 1000, job.into())), 10_000);
    assert_eq!([1, 2, 9_999].map(|job| store.job(job).unwrap().count()), [1, 0, 1]);
    store.close();
    assert!(path.metadata().unwrap().len() <= MIB);
}

#[test]
fn a_flood_of_kills_leaves_room_for_routine_events() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("history.db")).unwrap();
    let flood = (0..10_000).map(|second| kill(1, 1000, second));
    append(&store, flood.chain([event(Action::JobEnd, 2, 1000, 10_000)]), 10_000);
    assert_eq!(store.job(2).unwrap().count(), 1);
}

#[test]
fn a_store_of_a_newer_release_is_not_written_to() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("history.db");
    Store::open(&path).unwrap().0.execute_batch("PRAGMA user_version = 3").unwrap();
    assert!(is_damage(&Store::open(&path).err().unwrap()));
}

#[test]
fn one_users_steps_and_kills_evict_nothing_of_anothers() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("history.db")).unwrap();
    append(&store, [kill(1, 1000, 0), event(Action::JobEnd, 1, 1000, 1)], 1);
    for flood in [|at| event(Action::StepEnd, 2, 1001, at), |at| kill(2, 1001, at)] {
        append(&store, (2..10_000).map(flood), 10_000);
        assert_eq!(store.job(1).unwrap().count(), 2);
    }
    assert!((100..5_000).contains(&store.job(2).unwrap().count()));
}

#[test]
fn a_run_of_losses_takes_one_row() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("history.db")).unwrap();
    let loss = |uid, kills, second| Event {
        lost: Some(Lost { records: 2, kills }),
        ..event(Action::EventsLost, 1, uid, second)
    };
    append(&store, (0..500).map(|second| loss(1000, 0, second)), 500);
    append(&store, [loss(1001, 0, 500), loss(1000, 1, 500), loss(1000, 0, 900)], 900);
    let losses = store.watching(at(0), at(900), Some(1000)).unwrap();
    let rows: Vec<_> = losses.iter().map(|it| (it.start(), it.lost.unwrap().records)).collect();
    assert_eq!(rows, [(at(0), 1000), (at(500), 2), (at(900), 2)]);
}
