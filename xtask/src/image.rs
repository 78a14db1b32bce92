//! Builds guests' images from Debian's packages, once, and keeps them.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{self, Path},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    boot::{self, Image},
    guest::Guest,
    setup,
    shell::{Run, as_root, cache, command, target},
};

const RECIPE: &str = include_str!("../guest/image.sh");
const INITRD: &str = include_str!("../guest/initrd.sh");
const CONFIGURE: &str = include_str!("../guest/configure.sh");

impl Image {
    /// Builds it if its recipe has changed.
    pub fn of(guest: &Guest) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "guests need an x86-64 host; try `--node native`");
        setup::for_guests(guest.arch)?;
        let mut hasher = DefaultHasher::new();
        (RECIPE, INITRD, CONFIGURE, guest.packages()).hash(&mut hasher);
        let name = format!("{}-{}", guest.suite, guest.arch.debian);
        let folder = cache()?.join(format!("{name}-{:016x}", hasher.finish()));
        let [root, kernel, initrd] = ["root.img", "vmlinuz", "initrd"].map(|it| folder.join(it));
        let image = Self { root, kernel, initrd };

        let lock = File::create(cache()?.join(format!("{name}.lock")))?;
        lock.lock()?;
        if !folder.join("built").exists() {
            eprintln!("Building the {name} guest in {}", folder.display());
            image
                .build(guest, &folder)
                .with_context(|| format!("cannot build the {name} guest"))?;
            File::create(folder.join("built"))?;
        }
        Ok(image)
    }

    /// The same disk under another kernel, with its `/lib/modules/RELEASE` if it needs that.
    pub fn with_kernel(self, kernel: &Path, modules: Option<&Path>) -> Result<Self> {
        File::open(kernel).with_context(|| format!("cannot read {}", kernel.display()))?;
        let folder = target().join("kernel");
        fs::create_dir_all(&folder)?;
        make_initrd(&folder, &self.root.with_file_name("busybox"), modules)?;
        Ok(Self { kernel: kernel.into(), initrd: folder.join("initrd"), ..self })
    }

    fn build(&self, guest: &Guest, folder: &Path) -> Result<()> {
        let remove = |path: &Path| as_root("rm").args(["-rf", "--one-file-system"]).arg(path).run();
        remove(folder)?;
        fs::create_dir(folder)?;
        let foreign = (!guest.arch.is_native()).then_some(guest.arch.debian);
        let mut recipe = as_root("timeout");
        recipe.args(["20m", "sh", "-c", RECIPE, "image.sh", guest.suite, &mirror()?]);
        let status = recipe.arg(guest.packages()).args(foreign).current_dir(folder).status()?;
        ensure!(status.success(), "image.sh ended with {status}");

        let modules = fs::read_dir(folder.join("root/lib/modules"))?.next();
        let modules = modules.context("it has no kernel")??.path();
        make_initrd(folder, &folder.join("busybox"), Some(&modules))?;
        remove(&folder.join("root"))?;
        if foreign.is_some() {
            boot::change(guest, self, CONFIGURE)?;
        }
        Ok(())
    }
}

fn make_initrd(folder: &Path, busybox: &Path, modules: Option<&Path>) -> Result<()> {
    let mut script = Command::new("sh");
    script
        .args(["-c", INITRD, "initrd.sh"])
        .arg(busybox)
        .args(modules.map(path::absolute).transpose()?);
    let status = script.current_dir(folder).status()?;
    ensure!(status.success(), "initrd.sh ended with {status}");
    Ok(())
}

/// The Debian mirror that apt uses here.
fn mirror() -> Result<String> {
    let targets = command("apt-get indextargets --format $(REPO_URI)").arg("Label: Debian").text();
    std::env::var("DEBIAN_MIRROR")
        .ok()
        .or_else(|| Some(targets.ok()?.lines().next()?.to_owned()))
        .context("apt knows no Debian mirror; run `apt-get update`, or set DEBIAN_MIRROR")
}
