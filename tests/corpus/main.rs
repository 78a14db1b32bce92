//! Measures advice by following it: real programs are resubmitted to real Slurm until they pass.
//!
//! `cargo xtask bench advice` runs this. The lab's runner has the arguments, so what to measure
//! comes in the environment.

mod program;
mod score;
mod trial;

use std::{env, iter, sync::Mutex, thread};

use oomtrace_tests::{Lab, scenarios};
use program::Program;
use trial::Trial;

const SIDE_BY_SIDE: usize = 3;

scenarios! { advice }

fn main() -> anyhow::Result<std::process::ExitCode> {
    oomtrace_tests::main()
}

fn advice(lab: &Lab) {
    let setting = |name| env::var(name).expect("`cargo xtask bench advice` sets this");
    let (set, filters) = (setting("CORPUS_SET"), setting("CORPUS_FILTERS"));
    let mut programs = Program::all(set.as_ref(), setting("CORPUS_SEED").parse().unwrap());
    programs.retain(|program| filters.split(' ').any(|filter| program.name.contains(filter)));
    assert!(!programs.is_empty(), "no program has any of {filters:?} in its name");
    lab.sh(lab.root, &format!("cp '{set}'/* . && make --jobs=2 && chmod -R a+rX .")).ok();

    let peaks = side_by_side(&programs, |program| (program, trial::true_peak_mib(lab, program)));
    score::print_heading();
    let trials = side_by_side(&peaks, |&(program, peak_mib)| {
        let trial = Trial::run(lab, program, peak_mib);
        score::print_row(&trial);
        trial
    });
    score::print_targets(&trials);
}

fn side_by_side<'a, T: Sync, U: Send>(items: &'a [T], work: impl Fn(&'a T) -> U + Sync) -> Vec<U> {
    let queue = Mutex::new(items.iter());
    let next = || queue.lock().unwrap().next();
    let worker = || iter::from_fn(next).map(&work).collect::<Vec<_>>();
    thread::scope(|scope| {
        let workers = [worker; SIDE_BY_SIDE].map(|worker| scope.spawn(worker));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}
