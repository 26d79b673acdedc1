//! Removes one download from the cache, or one model's tiles.
//!
//! A name only chooses among the items of the inventory: no path is made from it. Files are unlinked one by one, each
//! known to be hunch's own, and only once nothing stands against removing any of them.

use crate::cache::REUSED_DRAFT;
use crate::download::partial_dir;
use crate::in_use::{self, Taken};
use crate::inventory::{Download, Item, Kind, children, file_name, has_extension, inventory};
use crate::name::Name;
use crate::{Mode, Store, default_root};
use anyhow::{Context, Result, anyhow, bail, ensure};
use hunch_checkpoint::catalogue::Files;
use hunch_checkpoint::verify::hashes::{is_model_file, parse_listing};
use hunch_checkpoint::verify::{HUB_LISTING, pinned_hashes};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const SEE_THE_LIST: &str = "`hunch models` lists what the cache holds.";

/// What a removal did.
pub struct Removed {
    pub name: String,
    pub freed_bytes: u64,
    /// The size of the files that live on under another hard link, as those taken from Hugging Face's cache do.
    pub shared_bytes: u64,
}

impl Store<'_> {
    pub fn remove(self, model: &Path) -> Result<Removed> {
        let root = self.cache_dir.map(Path::to_owned).or_else(default_root);
        let root = root.context("there is no cache, since HOME is not set.\nName one with --cache-dir.")?;
        let items = inventory(&root)?;
        let item = self.choose(&items, model, &root)?;
        remove(item).with_context(|| format!("cannot remove {}", item.name))
    }

    fn choose<'a>(self, items: &'a [Item], model: &Path, root: &Path) -> Result<&'a Item> {
        let shown = model.display();
        // A folder comes before a name, as for `--model`.
        if let Ok(path) = model.canonicalize() {
            let found = items.iter().find(|item| item.path.canonicalize().is_ok_and(|own| own == path));
            return found.with_context(|| {
                format!(
                    "{} is not a download in {}, and hunch removes nothing else.\n{SEE_THE_LIST} If you meant one \
                     of the same name, run this from another folder.",
                    path.display(),
                    root.display()
                )
            });
        }
        if let Some(item) = items.iter().find(|item| Path::new(&item.name) == model) {
            return Ok(item);
        }
        let (repository, revision) = match Name::of(model)? {
            Name::Pinned(entry) => (entry.repository.into(), Some(entry.revision.into())),
            Name::Hub { repository, revision } => (repository, shown.to_string().contains('@').then_some(revision)),
            Name::Folder(_) => bail!("{shown} is a folder"),
        };
        let downloads = items.iter().filter_map(|item| match &item.kind {
            Kind::Download(download) if download.repository == repository => Some((item, download)),
            _ => None,
        });
        let revisions: Vec<_> = downloads.collect();
        let is_meant = |download: &Download| {
            let mut names = download.refs.iter().map(|(name, _)| name).chain([&download.commit]);
            revision.as_ref().is_none_or(|revision| names.any(|name| name == revision))
        };
        let meant: Vec<_> = revisions.iter().filter(|(_, download)| is_meant(download)).collect();
        let held = Vec::from_iter(revisions.iter().map(|(item, _)| item.name.as_str())).join(", ");
        match meant[..] {
            [(item, _)] => Ok(item),
            [_, ..] => bail!("the cache has {} revisions of {shown}: {held}.\nName one.", meant.len()),
            [] if !revisions.is_empty() => bail!("{shown} is not in {}, which has {held}.", root.display()),
            [] => match (Store { mode: Mode::Look, ..self }).find(model) {
                Ok(found) => bail!(
                    "{shown} is in Hugging Face's cache, which hunch never changes: {}.\nRemove it with `hf cache rm`.",
                    found.source.dir.display()
                ),
                Err(_) => bail!("{shown} is not in {}.\n{SEE_THE_LIST}", root.display()),
            },
        }
    }
}

/// What is to be unlinked: the files, and then the folders that they leave empty, each in this order.
#[derive(Default)]
struct Doomed {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Doomed {
    /// Adds a folder whose every entry must be a file that `is_ours`.
    fn add_folder(&mut self, folder: &Path, is_ours: impl Fn(&Path) -> bool) -> Result<()> {
        for path in children(folder)? {
            if self.folders.contains(&path) {
                continue;
            }
            ensure!(
                is_ours(&path) && !path.symlink_metadata()?.is_dir(),
                "hunch did not write {}, so nothing was removed.\nMove that out of the cache, and run this again.",
                path.display()
            );
            self.files.push(path);
        }
        self.folders.push(folder.into());
        Ok(())
    }

    fn add_tiles(&mut self, path: &Path) -> Result<()> {
        let is_ours = |path: &Path| ["tiles", "partial", "lock"].iter().any(|kind| has_extension(path, kind));
        if path.is_dir() {
            return self.add_folder(path, is_ours);
        }
        ensure!(is_ours(path), "hunch did not write it");
        self.files.push(path.into());
        Ok(())
    }

    fn add_download(&mut self, dir: &Path, download: &Download) -> Result<()> {
        if let Some(tiles) = &download.tiles {
            self.add_tiles(tiles)?;
        }
        let fetched = fetched_names(dir, download);
        let is_ours = |path: &Path| match file_name(path) {
            name if name == HUB_LISTING || name == REUSED_DRAFT => true,
            // The hub's list is written last, so a download that never finished has none.
            name if fetched.is_empty() => is_model_file(&name),
            name => fetched.contains(&name),
        };
        let partial = partial_dir(dir);
        if partial.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            self.add_folder(&partial, is_ours)?;
        }
        self.add_folder(dir, is_ours)?;
        // With its list, what an interrupted removal leaves can still be removed or fetched whole.
        self.files.sort_by_key(|file| file.ends_with(HUB_LISTING));
        self.files.extend(download.refs.iter().map(|(_, file)| file.clone()));
        Ok(())
    }

    /// Fails if a file is in use, and else gives the locks that were taken to find that out.
    fn claim(&self) -> Result<Vec<File>> {
        let is_regular = |path: &PathBuf| path.symlink_metadata().is_ok_and(|found| found.is_file());
        let files: Vec<PathBuf> = self.files.iter().filter(|path| is_regular(path)).cloned().collect();
        let in_use = |user: &str| anyhow!("it is in use by {user}.\nStop that, and run this again.");
        if let Some(process) = in_use::mapped_by(&self.files) {
            return Err(in_use(&process));
        }
        let locks = files.iter().filter_map(|file| in_use::lock(file).transpose());
        locks.collect::<Result<_, Taken>>().map_err(|Taken| in_use("another process"))
    }
}

/// The names of a download's files, by the catalogue and by the hub's list.
fn fetched_names(dir: &Path, download: &Download) -> Vec<String> {
    let listing = fs::read_to_string(dir.join(HUB_LISTING)).ok().and_then(|text| parse_listing(&text).ok());
    let mut names: Vec<String> = listing.unwrap_or_default().into_keys().collect();
    match download.entry.map(|entry| &entry.files) {
        Some(Files::Hashed(sums)) => names.extend(pinned_hashes(sums).into_keys()),
        Some(Files::Named(needed)) => names.extend(needed.iter().map(|name| name.to_string())),
        None => {}
    }
    names
}

/// Takes the lock that a download holds. Its file stays, since another process may be waiting for it.
fn hold_off_downloads(dir: &Path) -> Result<Option<File>> {
    let path = dir.with_file_name(".lock");
    File::options()
        .create(true)
        .append(true)
        .open(&path)
        .with_context(|| format!("cannot write {}", path.display()))?;
    in_use::lock(&path)
        .map_err(|Taken| anyhow!("another hunch is downloading its repository.\nWait for that, or stop it."))
}

fn remove(item: &Item) -> Result<Removed> {
    let mut doomed = Doomed::default();
    let _download_lock = match &item.kind {
        Kind::Other(remark) => bail!("it is no model, but {remark}"),
        Kind::Download(Download { is_linked: true, .. }) => bail!(
            "{} leads through a symbolic link to {}, and hunch removes nothing outside its cache.\nDelete the link or \
             that folder yourself.",
            item.path.display(),
            item.path.canonicalize()?.display()
        ),
        Kind::Download(download) => {
            let lock = hold_off_downloads(&item.path)?;
            doomed.add_download(&item.path, download)?;
            lock
        }
        Kind::Tiles => {
            doomed.add_tiles(&item.path)?;
            None
        }
    };
    let locks = doomed.claim()?;

    let mut removed = Removed { name: item.name.clone(), freed_bytes: 0, shared_bytes: 0 };
    let cannot_delete = |path: &Path| format!("cannot delete {}", path.display());
    for file in &doomed.files {
        let found = file.symlink_metadata().with_context(|| cannot_delete(file))?;
        fs::remove_file(file).with_context(|| cannot_delete(file))?;
        match found.nlink() {
            1 => removed.freed_bytes += found.len(),
            _ => removed.shared_bytes += found.len(),
        }
    }
    // NFS keeps a deleted file in its folder for as long as it is open.
    drop(locks);
    for folder in &doomed.folders {
        fs::remove_dir(folder).with_context(|| cannot_delete(folder))?;
    }
    Ok(removed)
}
