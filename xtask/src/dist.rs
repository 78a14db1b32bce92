//! Makes the .deb, the .rpm and the tarball, all from one tree of files.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{
    arch::{self, Arch},
    build::{Build, OLDEST_GLIBC},
    setup,
    shell::{Run, cargo, command, target, workspace},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each file or folder of the repository that is shipped, and where it goes.
const FILES: &[(&str, &str)] = &[
    ("packaging/default", "etc/default/oomtrace"),
    ("packaging/oomtrace.service", "usr/lib/systemd/system/oomtrace.service"),
    ("packaging/task-epilog", "usr/libexec/oomtrace/task-epilog"),
    ("packaging/rsyslog", "usr/share/oomtrace/rsyslog"),
    ("packaging/on-kill-notify", "usr/libexec/oomtrace/on-kill-notify"),
    ("packaging/prometheus/alerts.yml", "usr/share/oomtrace/prometheus/alerts.yml"),
    ("docs", "usr/share/doc/oomtrace"),
    ("LICENSE-APACHE", "usr/share/doc/oomtrace/LICENSE-APACHE"),
    ("LICENSE-MIT", "usr/share/doc/oomtrace/LICENSE-MIT"),
];

pub fn run(build: &Build) -> Result<()> {
    let dist = target().join("dist");
    let _ = fs::remove_dir_all(&dist);
    fs::create_dir_all(&dist)?;
    for arch in arch::ALL.into_iter().filter(|arch| build.can_make(arch)) {
        let binary = build.portable(arch)?.oomtrace;
        check_glibc(&binary)?;
        let tree = Tree::lay_out(&binary, arch)?;
        tree.tarball(&dist)?;
        tree.rpm(&dist, 1)?;
        tree.deb(&dist)?;
    }
    for package in fs::read_dir(&dist)? {
        println!("Built {}", package?.path().display());
    }
    Ok(())
}

fn check_glibc(binary: &Path) -> Result<()> {
    setup::programs(&[("readelf", "binutils")])?;
    let minor = |version: &str| version.split(['.', ' ']).nth(1)?.parse::<u32>().ok();
    let headers = command("readelf --version-info").arg(binary).text()?;
    let newest = headers.lines().filter_map(|line| minor(line.split_once("Name: GLIBC_")?.1)).max();
    ensure!(
        newest <= minor(OLDEST_GLIBC),
        "{} needs a newer glibc than {OLDEST_GLIBC}: leave out --binary",
        binary.display()
    );
    Ok(())
}

/// The files as they are installed.
pub struct Tree {
    root: TempDir,
    arch: &'static Arch,
}

impl Tree {
    pub fn lay_out(binary: &Path, arch: &'static Arch) -> Result<Self> {
        let tree = Self { root: tempfile::tempdir()?, arch };
        tree.copy(binary, "usr/bin/oomtrace")?;
        for (from, to) in FILES {
            tree.copy(&workspace().join(from), to)?;
        }
        let share = tree.root.path().join("usr/share");
        cargo("run --quiet --package oomtrace --example manuals").arg(share).run()?;
        tree.command("gzip -9 --no-name --recursive usr/share/man").run()?;
        tree.command("chmod -R u=rwX,go=rX .").run()?;
        Ok(tree)
    }

    /// With no entries for folders, unpacking it over `/` leaves those that exist as they are.
    fn tarball(&self, folder: &Path) -> Result<()> {
        let files = self.command("find etc usr -type f").text()?;
        self.command("tar --owner=0 --group=0 --sort=name -czf")
            .arg(folder.join(format!("oomtrace-{VERSION}-{}.tar.gz", self.arch.name)))
            .args(files.lines())
            .run()
    }

    pub fn rpm(&self, folder: &Path, release: u32) -> Result<()> {
        setup::programs(&[("rpmbuild", "rpm")])?;
        let scratch = tempfile::tempdir()?;
        let macros = [
            format!("oomtrace_version {VERSION}"),
            format!("oomtrace_release {release}"),
            format!("oomtrace_tree {}", self.root.path().display()),
            format!("_topdir {}", scratch.path().display()),
            format!("_dbpath {}", scratch.path().display()),
            format!("_rpmdir {}", folder.display()),
            "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm".into(),
        ];
        command(&format!("rpmbuild -bb --quiet --target {}-linux", self.arch.name))
            .args(macros.iter().flat_map(|definition| ["--define", definition]))
            .arg(workspace().join("packaging/oomtrace.spec"))
            .run()
    }

    /// It comes last, because it changes the tree.
    pub fn deb(self, folder: &Path) -> Result<()> {
        setup::programs(&[("dpkg-deb", "dpkg")])?;
        self.copy(&workspace().join("packaging/deb"), "DEBIAN")?;
        self.command("chmod -R u=rwX,go=rX DEBIAN").run()?;
        self.command("mv usr/share/zsh/site-functions usr/share/zsh/vendor-completions").run()?;
        let control = self.root.path().join("DEBIAN/control");
        let filled = fs::read_to_string(&control)?
            .replace("@VERSION@", VERSION)
            .replace("@GLIBC@", OLDEST_GLIBC)
            .replace("@ARCH@", self.arch.debian);
        fs::write(control, filled)?;
        self.command("dpkg-deb --root-owner-group -Zgzip -z6 --build .").arg(folder).text()?;
        Ok(())
    }

    fn copy(&self, from: &Path, to: &str) -> Result<()> {
        let to = self.root.path().join(to);
        fs::create_dir_all(to.parent().context("a file has a folder")?)?;
        command("cp --recursive").arg(from).arg(to).run()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = command(words);
        command.current_dir(&self.root);
        command
    }
}
