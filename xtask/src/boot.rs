//! Boots a guest under QEMU for one command.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
};

use anyhow::{Result, bail, ensure};
use tempfile::TempDir;

use crate::{
    arch::ARM64,
    build::Programs,
    dist::Tree,
    guest::Guest,
    shell::{Run, command, target},
};

const MEMORY_MIB: u32 = 1536;
const SWAP_BYTES: u64 = 256 << 20;
const ROOM_FOR_LOGS_BYTES: u64 = 1 << 30;
const TIME_LIMIT: &str = "45m";

/// With a thread for each CPU, QEMU 7.2 can run a stale breakpoint after the kernel has patched
/// its own code to attach a probe, and the guest panics.
const EMULATOR: &str = "tcg,thread=single";
/// A panic or a lock-up ends QEMU at once.
const FAIL_FAST: &str = "panic=-1 oops=panic softlockup_panic=1 watchdog_thresh=60";
/// With random addresses, the emulator would translate every program anew at each start.
const SPEED: &str = "norandmaps nokaslr mitigations=off init_on_alloc=0 cryptomgr.notests";

/// What a guest boots from.
pub struct Image {
    pub root: PathBuf,
    pub kernel: PathBuf,
    pub initrd: PathBuf,
}

/// Hands over the command's output, and says whether it succeeded. Nothing that it writes reaches
/// the cached image.
pub fn run(
    guest: &Guest,
    image: &Image,
    programs: &Programs,
    script: &str,
    take: impl FnMut(&str),
) -> Result<bool> {
    let boot = Boot::new(guest, image)?;
    let lab = boot.scratch.path().join("opt/lab");
    fs::copy(&programs.oomtrace, lab.join("oomtrace"))?;
    for name in ["scenarios", "workload", "xtask"] {
        fs::copy(programs.folder.join(name), lab.join(name))?;
    }
    programs.benchmark.iter().try_for_each(|it| fs::copy(it, lab.join("cost")).map(drop))?;
    if guest.has("systemd") {
        let tree = Tree::lay_out(&programs.oomtrace, guest.arch)?;
        // The second is the upgrade of the first.
        tree.rpm(&lab, 1)?;
        tree.rpm(&lab, 2)?;
        tree.deb(&lab)?;
    }
    boot.run(script, take)
}

/// Runs a script whose writes stay in the image.
pub fn change(guest: &Guest, image: &Image, script: &str) -> Result<()> {
    let boot = Boot { keeps_writes: true, ..Boot::new(guest, image)? };
    ensure!(boot.run(script, |line| eprintln!("{line}"))?, "its first boot failed");
    Ok(())
}

struct Boot<'a> {
    guest: &'a Guest,
    image: &'a Image,
    /// Holds the guest's other disks, and the files that are new for this boot.
    scratch: TempDir,
    logs: PathBuf,
    keeps_writes: bool,
}

impl<'a> Boot<'a> {
    fn new(guest: &'a Guest, image: &'a Image) -> Result<Self> {
        let (scratch, logs) = (tempfile::tempdir()?, target().join("lab").join(guest.name));
        let _ = fs::remove_dir_all(&logs);
        fs::create_dir_all(&logs)?;
        fs::create_dir_all(scratch.path().join("opt/lab"))?;
        Ok(Self { guest, image, scratch, logs, keeps_writes: false })
    }

    fn run(self, script: &str, mut take: impl FnMut(&str)) -> Result<bool> {
        self.pack(script)?;
        let mut status = None;
        self.qemu()?.each_line(|line| match line.strip_prefix("guest exits ") {
            Some(code) => status = Some(code == "0"),
            None => take(line),
        })?;
        let Some(status) = status else {
            let console = command("tail -n 60").arg(self.logs.join("console.log")).text()?;
            let name = self.guest.name;
            bail!("{name} stopped, or hung for {TIME_LIMIT}. Its console ends:\n{console}");
        };
        let logs = self.scratch.path().join("logs.tar");
        command("tar -xf").arg(logs).arg("-C").arg(&self.logs).run()?;
        Ok(status)
    }

    /// Makes `disk.tar`, which the guest unpacks over its root.
    fn pack(&self, script: &str) -> Result<()> {
        let scratch = self.scratch.path();
        let (lab, units) = (scratch.join("opt/lab"), scratch.join("etc/systemd/system"));
        fs::create_dir_all(&units)?;
        fs::write(lab.join("command"), script)?;
        fs::write(lab.join("init.sh"), include_str!("../guest/init.sh"))?;
        fs::set_permissions(lab.join("init.sh"), PermissionsExt::from_mode(0o755))?;
        fs::write(units.join("lab.service"), include_str!("../guest/lab.service"))?;
        command("tar -cf disk.tar --owner=0 --group=0 --mode=go+rX opt/lab")
            .arg("etc/systemd/system/lab.service")
            .current_dir(scratch)
            .run()
    }

    fn qemu(&self) -> Result<Command> {
        let (guest, image, scratch) = (self.guest, self.image, self.scratch.path());
        let first = if guest.has("systemd") {
            "first=/sbin/init systemd.unit=lab.service"
        } else {
            "first=/opt/lab/init.sh"
        };
        // The first serial port is the console, and the second has the command's output.
        let (machine, for_machine) = if guest.arch == ARM64 {
            // QEMU's default CPU has no 16 KiB pages, and its board has one port.
            (
                "-machine virt -cpu neoverse-n1 -device pci-serial,chardev=output",
                "console=ttyAMA0 output=ttyS0",
            )
        } else {
            // RHEL 9.6's kernel can crash as it gathers entropy, unless the CPU gives it some.
            (
                "-cpu qemu64,+rdrand -device isa-serial,index=1,chardev=output",
                "console=ttyS0 output=ttyS1 random.trust_cpu=on",
            )
        };
        let hugetlb =
            if guest.has("hugetlb") { " cgroup_options=memory_hugetlb_accounting" } else { "" };
        let kernel_options = format!(
            "{for_machine} loglevel=3 log_buf_len=4M {FAIL_FAST} {SPEED} cgroup={}{hugetlb} {first}",
            guest.cgroup
        );
        let mut qemu = command(&format!(
            "timeout --foreground {TIME_LIMIT} qemu-system-{} -accel {EMULATOR} -smp 2,sockets=2 \
         -m {MEMORY_MIB} -nodefaults -display none -no-reboot -chardev stdio,id=output {machine}",
            guest.arch.name
        ));
        qemu.arg("-kernel").arg(&image.kernel).arg("-initrd").arg(&image.initrd);
        qemu.args(["-append", &kernel_options]);
        qemu.args(["-serial", &format!("file:{}/console.log", self.logs.display())]);

        let snapshot = if self.keeps_writes { "off" } else { "on" };
        let mut disks = vec![(image.root.clone(), snapshot), (scratch.join("disk.tar"), "off")];
        let swap = guest.has("swap").then_some(("swap", SWAP_BYTES));
        for (name, bytes) in [("logs.tar", ROOM_FOR_LOGS_BYTES)].into_iter().chain(swap) {
            File::create(scratch.join(name))?.set_len(bytes)?;
            disks.push((scratch.join(name), "off"));
        }
        for (file, snapshot) in disks {
            let options = format!("if=virtio,format=raw,cache=unsafe,snapshot={snapshot}");
            qemu.args(["-drive", &format!("file={},{options}", file.display())]);
        }
        if guest.has("numa") {
            for node in 0..2 {
                let memory = format!("memory-backend-ram,id=memory{node},size={}M", MEMORY_MIB / 2);
                let numa = format!("node,nodeid={node},cpus={node},memdev=memory{node}");
                qemu.args(["-object", &memory, "-numa", &numa]);
            }
        }
        Ok(qemu)
    }
}
