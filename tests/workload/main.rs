//! A program with the memory habits that the scenarios need. Its arguments are verbs, done in
//! order, as in `workload touch 100 mark ready await go free`. Sizes are MiB.

mod memory;
mod sockets;

use std::{
    env,
    ffi::CString,
    fs::{self, File, OpenOptions},
    io::Write,
    os::unix::fs::FileExt,
    path::Path,
    process,
    str::FromStr,
    sync::{Barrier, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use memory::{MIB, Region};
use nix::{
    libc,
    sched::{CloneFlags, clone},
    sys::{mman::MmapAdvise, prctl, wait::wait},
    unistd::{fork, gettid},
};

fn main() -> Result<()> {
    perform(&mut Words(env::args().skip(1).collect::<Vec<_>>().into_iter()))
}

struct Words(std::vec::IntoIter<String>);

impl Words {
    fn take<T: FromStr>(&mut self) -> Result<T> {
        let word = self.0.next().context("a verb lacks its argument")?;
        word.parse().ok().with_context(|| format!("{word:?} is the wrong kind of argument"))
    }
}

fn perform(words: &mut Words) -> Result<()> {
    let (mut held, mut connections) = (Vec::new(), Vec::new());
    while let Some(verb) = words.0.next() {
        if ["doomed", "grow", "grow-noisy", "page-tables"].contains(&verb.as_str()) {
            register("doomed");
        }
        match verb.as_str() {
            "doomed" => {}
            "touch" => held.push(Region::new(words.take()?)?.touched()),
            "free" => held.clear(),
            "grow" => loop {
                held.push(Region::new(1)?.touched());
            },
            "grow-noisy" => loop {
                held.push(Region::new(1)?.noisy());
            },
            "sockets" => connections.extend(sockets::fill(words.take()?)?),
            "share" => held.push(Region::shared(words.take()?)?.touched()),
            "leak" => leak(words.take()?, words.take()?, words.take()?)?,
            "look-up" => Region::of_file(&words.take::<String>()?)?.look_up(words.take()?),
            "lock" => held.push(Region::new(words.take()?)?.locked()?),
            "lock-file" => held.push(Region::of_file(&words.take::<String>()?)?.locked()?),
            "spread" => held.extend(spread(words, MmapAdvise::MADV_NOHUGEPAGE)?),
            "huge" => held.extend(spread(words, MmapAdvise::MADV_HUGEPAGE)?),
            "hugetlb" => held.push(Region::from_pool(words.take()?)?.touched()),
            "bind" => memory::bind_to_numa_node(words.take()?)?,
            "sparse" => held.push(Region::new(words.take()?)?.sparse()?),
            "advise-free" => held.iter().try_for_each(|it| it.advise(MmapAdvise::MADV_FREE))?,
            "punch" => held.iter().try_for_each(Region::punch)?,
            "rewrite" => held.iter().for_each(Region::touch),
            "page-tables" => loop {
                held.push(Region::new(1024)?.mapped_thinly());
            },
            "reread" => reread(&words.take::<String>()?, words.take()?)?,
            "sleep" => thread::sleep(Duration::from_secs_f64(words.take()?)),
            "mark" => fs::write(words.take::<String>()?, process::id().to_string())?,
            "await" => await_file(&words.take::<String>()?),
            "fork" => {
                if !is_child_among(words.take()?)? {
                    while wait().is_ok() {}
                    return Ok(());
                }
            }
            "storm" => {
                for _ in 0..words.take::<u32>()? {
                    if is_child_among(1)? {
                        return Ok(());
                    }
                    wait()?;
                }
            }
            "threads" => (0..words.take::<u32>()?).for_each(|_| idle_thread()),
            "as-thread" => {
                let name = CString::new(words.take::<String>()?)?;
                let rest = || {
                    register("threads");
                    prctl::set_name(&name)?;
                    perform(words)
                };
                return thread::scope(|scope| scope.spawn(rest).join().unwrap());
            }
            "vfork" => vfork_from_thread(),
            _ => bail!("{verb:?} is no verb"),
        }
    }
    Ok(())
}

/// Several threads each fault in a region, all at once.
fn spread(words: &mut Words, advice: MmapAdvise) -> Result<Vec<Region>> {
    let (threads, mib) = (words.take()?, words.take()?);
    let regions = (0..threads).map(|_| Region::new(mib)).collect::<Result<Vec<_>>>()?;
    regions.iter().try_for_each(|region| region.advise(advice))?;
    let start = &Barrier::new(threads);
    thread::scope(|scope| {
        for region in &regions {
            scope.spawn(move || {
                start.wait();
                region.touch();
            });
        }
    });
    Ok(regions)
}

/// Loses so many MiB a second for so many seconds, under a temporary that comes and goes.
fn leak(rate: usize, seconds: u32, temporary: usize) -> Result<()> {
    let (start, mut lost) = (Instant::now(), Vec::new());
    while start.elapsed().as_secs() < seconds.into() {
        while lost.len() < (start.elapsed().as_secs_f64() * rate as f64) as usize {
            lost.push(Region::new(1)?.touched());
        }
        if temporary > 0 {
            Region::new(temporary)?.touch();
        }
        thread::sleep(Duration::from_millis(300));
    }
    Ok(())
}

fn reread(path: &str, seconds: f64) -> Result<()> {
    let (file, start) = (File::open(path)?, Instant::now());
    let mut buffer = vec![0; MIB];
    for offset in (0..file.metadata()?.len()).step_by(MIB).cycle() {
        if start.elapsed().as_secs_f64() > seconds {
            break;
        }
        file.read_at(&mut buffer, offset)?;
    }
    Ok(())
}

/// Gives up in the end, so that a failed scenario leaves no job waiting for good.
fn await_file(path: &str) {
    let start = Instant::now();
    while !Path::new(path).exists() && start.elapsed() < Duration::from_secs(150) {
        thread::sleep(Duration::from_millis(150));
    }
}

fn is_child_among(children: u32) -> Result<bool> {
    for _ in 0..children {
        // SAFETY: scenarios fork before they start any thread.
        if unsafe { fork() }?.is_child() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Gives the oracle this thread and its process. Under `threads` that says whose thread it is, for
/// the kernel's log may name any of a victim's. Under `doomed` it says that its death is planned.
fn register(list: &str) {
    if let Ok(mut file) = OpenOptions::new().append(true).open(Path::new("/run/lab").join(list)) {
        let _ = file.write_all(format!("{} {}\n", gettid(), process::id()).as_bytes());
    }
}

fn idle_thread() {
    let (ready, is_ready) = mpsc::channel();
    thread::spawn(move || {
        register("threads");
        let _ = ready.send(());
        thread::sleep(Duration::MAX);
    });
    is_ready.recv().expect("no thread was made");
}

/// Leaves a child stuck between vfork and exec. That suspends only the thread that made it.
fn vfork_from_thread() {
    let (ready, is_ready) = mpsc::sync_channel(1);
    thread::spawn(move || {
        register("threads");
        let child = Box::new(|| {
            let _ = ready.send(());
            thread::sleep(Duration::from_secs(150));
            0
        });
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: the child has a stack of its own, and this thread is suspended while it runs.
        unsafe { clone(child, &mut vec![0; MIB], flags, Some(libc::SIGCHLD)) }
    });
    is_ready.recv().expect("no child was made");
}
