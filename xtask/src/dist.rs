//! Makes the .deb, the .rpm and the tarball, all from one tree of files.

use std::{env, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{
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
    setup::programs(&[("objdump", "binutils"), ("rpmbuild", "rpm")])?;
    let binary = build.portable()?.oomtrace;
    check_glibc(&binary)?;
    let (tree, dist) = (Tree::lay_out(&binary)?, target().join("dist"));
    let _ = fs::remove_dir_all(&dist);
    fs::create_dir_all(&dist)?;
    tree.tarball(&dist)?;
    tree.rpm(&dist)?;
    tree.deb(&dist)?;
    for package in fs::read_dir(&dist)? {
        println!("Built {}", package?.path().display());
    }
    Ok(())
}

fn check_glibc(binary: &Path) -> Result<()> {
    let minor = |version: &str| version.split('.').nth(1)?.trim().parse::<u32>().ok();
    let headers = command("objdump --private-headers").arg(binary).text()?;
    let newest = headers.lines().filter_map(|line| minor(line.split_once(" GLIBC_")?.1)).max();
    ensure!(
        newest <= minor(OLDEST_GLIBC),
        "{} needs a newer glibc than {OLDEST_GLIBC}: leave out --binary",
        binary.display()
    );
    Ok(())
}

/// The files as they are installed.
pub struct Tree(TempDir);

impl Tree {
    pub fn lay_out(binary: &Path) -> Result<Self> {
        let tree = Self(tempfile::tempdir()?);
        tree.copy(binary, "usr/bin/oomtrace")?;
        for (from, to) in FILES {
            tree.copy(&workspace().join(from), to)?;
        }
        let share = tree.0.path().join("usr/share");
        cargo("run --quiet --package oomtrace --example manuals").arg(share).run()?;
        tree.command("gzip -9 --no-name --recursive usr/share/man").run()?;
        tree.command("chmod -R u=rwX,go=rX .").run()?;
        Ok(tree)
    }

    /// With no entries for folders, unpacking it over `/` leaves those that exist as they are.
    fn tarball(&self, folder: &Path) -> Result<()> {
        let files = self.command("find etc usr -type f").text()?;
        self.command("tar --owner=0 --group=0 --sort=name -czf")
            .arg(folder.join(format!("oomtrace-{VERSION}-{}.tar.gz", env::consts::ARCH)))
            .args(files.lines())
            .run()
    }

    fn rpm(&self, folder: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let macros = [
            format!("oomtrace_version {VERSION}"),
            format!("oomtrace_tree {}", self.0.path().display()),
            format!("_topdir {}", scratch.path().display()),
            format!("_dbpath {}", scratch.path().display()),
            format!("_rpmdir {}", folder.display()),
            "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm".into(),
        ];
        command("rpmbuild -bb --quiet")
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
        let control = self.0.path().join("DEBIAN/control");
        let filled = fs::read_to_string(&control)?
            .replace("@VERSION@", VERSION)
            .replace("@GLIBC@", OLDEST_GLIBC)
            .replace("@ARCH@", &command("dpkg --print-architecture").text()?);
        fs::write(control, filled)?;
        fs::create_dir_all(folder)?;
        self.command("dpkg-deb --root-owner-group -Zgzip -z6 --build .").arg(folder).text()?;
        Ok(())
    }

    fn copy(&self, from: &Path, to: &str) -> Result<()> {
        let to = self.0.path().join(to);
        fs::create_dir_all(to.parent().context("a file has a folder")?)?;
        command("cp --recursive").arg(from).arg(to).run()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = command(words);
        command.current_dir(&self.0);
        command
    }
}
