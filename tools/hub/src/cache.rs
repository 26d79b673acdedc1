//! Where downloaded models live, and how a repository's files get there.
//!
//! ```text
//! ROOT/models/OWNER--NAME/
//!   .lock                      held by the one process that is writing
//!   refs/BRANCH                the commit that the branch stood for when it was last fetched
//!   COMMIT/FILE                whole and checked when it took this name
//!   COMMIT/.partial/FILE       still growing
//!   COMMIT/.hub-listing.json   where the catalogue has no hashes: the hub's sizes and hashes, and its signs
//! ```
//!
//! A model that is all there is opened without that lock or a write, so the folder may be read-only.

use crate::download::{self, cannot_write, partial_dir};
use crate::hub::{self, Contents, Hub, Refused};
use crate::offer::{CHECK_MIRROR, Offer};
use crate::{default_root, hf_cache, name};
use anyhow::{Context, Result, anyhow, bail};
use hunch_checkpoint::unknown::{self, UnknownPrompt};
use hunch_checkpoint::verify::hashes::{self, Expected, Hashes};
use hunch_checkpoint::verify::{HUB_LISTING, check};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

/// The name in `.partial` of a file on its way from a Hugging Face cache.
pub const REUSED_DRAFT: &str = ".reused";

/// What to do about files that are absent or damaged.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Fetch nothing.
    Look,
    /// Fetch the absent ones.
    Complete,
    /// Fetch what is absent, and also hash the files that are there and fetch the damaged ones again.
    Repair,
}

/// One repository in the cache.
pub struct Cache<'a> {
    repository: &'a str,
    mode: Mode,
    /// The model's files, where those are known before the hub lists them.
    needed: &'a [&'a str],
    /// Whether a decision model of no known family is fetched too.
    takes_any_prompt: bool,
    /// The repository's folder in the cache. There is none where the user has no home and named no cache.
    dir: Option<PathBuf>,
    /// A Hugging Face cache from which a whole snapshot is served where it lies.
    in_place: Option<hf_cache::Repository>,
    /// One whose files are only linked or copied, since a folder that the user names should hold the whole model.
    elsewhere: Option<hf_cache::Repository>,
}

impl<'a> Cache<'a> {
    pub fn new(cache_dir: Option<&Path>, repository: &'a str, mode: Mode) -> Cache<'a> {
        let theirs = hf_cache::default_root().map(|root| hf_cache::Repository::new(&root, repository));
        let (root, in_place, elsewhere) = match cache_dir {
            Some(root) => (Some(root.to_owned()), Some(hf_cache::Repository::new(root, repository)), theirs),
            None => (default_root(), theirs, None),
        };
        let dir = root.map(|root| root.join("models").join(repository.replace('/', "--")));
        Cache { repository, mode, needed: &[], takes_any_prompt: false, dir, in_place, elsewhere }
    }

    /// Fetches these files and no others, and takes no folder that lacks one: it could load as another family.
    pub fn needing(self, needed: &'a [&'a str]) -> Cache<'a> {
        Cache { needed, ..self }
    }

    /// Sets whether a decision model of no known family is fetched too.
    pub fn taking_any_prompt(self, takes_any_prompt: bool) -> Cache<'a> {
        Cache { takes_any_prompt, ..self }
    }

    /// A folder that holds these files of this commit.
    pub fn pinned(&self, commit: &str, files: Hashes) -> Result<PathBuf> {
        self.holding(commit, &Contents { files, signs: Vec::new() })
    }

    fn holding(&self, commit: &str, contents: &Contents) -> Result<PathBuf> {
        match self.whole(commit, &contents.files) {
            Some(dir) => Ok(dir),
            None => self.fill(commit, contents),
        }
    }

    /// The folder and the commit of a revision whose files only the hub can list.
    pub fn unpinned(&self, revision: &str) -> Result<(PathBuf, String)> {
        if !self.takes_any_prompt && self.mode != Mode::Look {
            unknown::refuse_repository(self.repository)?;
        }
        let known = if name::is_commit(revision) { Some(revision.to_owned()) } else { self.known_commit(revision) };
        let held = known.as_deref().and_then(|commit| self.held_listing(commit));
        let mut unasked = self.cannot_download().map(anyhow::Error::msg);
        // A commit's files never change, so the hub has nothing new to say about them.
        if unasked.is_none() && !(name::is_commit(revision) && held.is_some()) {
            match self.ask_hub(revision) {
                Ok((commit, contents)) => return Ok((self.record(revision, &commit, &contents)?, commit)),
                Err(error) if error.is::<Refused>() || error.is::<UnknownPrompt>() || known.is_none() => {
                    return Err(error);
                }
                Err(error) => {
                    log::warn!("{error:#}; using the copy of {} on this machine", self.repository);
                    unasked = Some(error);
                }
            }
        }
        if let Some(commit) = known {
            if let Some(contents) = held {
                return Ok((self.holding(&commit, &contents)?, commit));
            }
            // A snapshot comes with no list of what it should hold. Verification names what its index misses.
            let mut snapshots = self.hf_caches().map(|cache| cache.snapshot(&commit));
            let is_whole =
                |dir: &PathBuf| self.needed.iter().chain(&["config.json"]).all(|name| dir.join(name).is_file());
            if let Some(snapshot) = snapshots.find(is_whole) {
                return Ok((snapshot, commit));
            }
        }
        let reason = unasked.map(|reason| format!("{reason:#}")).unwrap_or_default();
        bail!("{revision} is not in {}, and {reason}", self.own_dir()?.display())
    }

    fn ask_hub(&self, revision: &str) -> Result<(String, Contents)> {
        let hub = Hub::from_environment()?;
        let commit = if name::is_commit(revision) { revision.into() } else { hub.commit(self.repository, revision)? };
        // A list that an earlier release kept may lack files and signs, so the hub's is read too. Kept hashes stand.
        let mut contents = hub.contents(self.repository, &commit)?;
        contents.files.extend(self.held_listing(&commit).unwrap_or_default().files);
        if !self.takes_any_prompt && self.needed.is_empty() {
            unknown::refuse_named(&contents.signs)?;
        }
        contents.ensure_model()?;
        let contents =
            self.narrowed(contents).map_err(|name| anyhow!("the hub has no {name} at {commit}.\n{CHECK_MIRROR}"))?;
        Ok((commit, contents))
    }

    /// The needed files of a listing, or the name of one that it lacks.
    fn narrowed(&self, mut contents: Contents) -> Result<Contents, &str> {
        let is_needed = |name: &String| self.needed.is_empty() || self.needed.contains(&name.as_str());
        contents.files.retain(|name, _| is_needed(name));
        contents.signs.retain(is_needed);
        self.needed.iter().find(|name| !contents.files.contains_key(**name)).map_or(Ok(contents), |name| Err(name))
    }

    /// Fetches a commit, then notes what a start without the hub needs to find and check it.
    fn record(&self, revision: &str, commit: &str, contents: &Contents) -> Result<PathBuf> {
        let dir = self.holding(commit, contents)?;
        let is_ours = self.dir.as_ref().is_some_and(|ours| ours.join(commit) == dir);
        let mut notes = Vec::new();
        let text = |contents: &Contents| hashes::write_listing(&contents.files, &contents.signs);
        if is_ours && self.held_listing(commit).is_none_or(|held| text(&held) != text(contents)) {
            notes.push((dir.join(HUB_LISTING), text(contents)));
        }
        let noted = if is_ours { self.own_commit(revision) } else { self.known_commit(revision) };
        if revision != commit && noted.as_deref() != Some(commit) {
            notes.push((self.own_dir()?.join(ref_path(revision)), format!("{commit}\n")));
        }
        for (path, text) in notes {
            let _lock = self.lock()?;
            let draft = self.own_dir()?.join(".draft");
            let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&draft, text));
            written.map_err(|error| cannot_write(&path, error))?;
            download::publish(&draft, &path)?;
        }
        Ok(dir)
    }

    fn own_commit(&self, revision: &str) -> Option<String> {
        hf_cache::read_commit(&self.dir.as_ref()?.join(ref_path(revision)))
    }

    fn known_commit(&self, revision: &str) -> Option<String> {
        self.own_commit(revision).or_else(|| self.hf_caches().find_map(|cache| cache.commit(revision)))
    }

    fn held_listing(&self, commit: &str) -> Option<Contents> {
        let text = fs::read_to_string(self.dir.as_ref()?.join(commit).join(HUB_LISTING)).ok()?;
        self.narrowed(Contents::parse(&text).ok()?).ok()
    }

    fn hf_caches(&self) -> impl Iterator<Item = &hf_cache::Repository> {
        self.in_place.iter().chain(&self.elsewhere)
    }

    fn own_dir(&self) -> Result<&Path> {
        self.dir
            .as_deref()
            .context("there is nowhere to keep it, since HOME is not set.\nName a folder with --cache-dir.")
    }

    /// Why not, and what to do.
    fn cannot_download(&self) -> Option<String> {
        if self.mode == Mode::Look {
            return Some("this command downloads nothing.\nRun `hunch fetch` with the same flags.".into());
        }
        hub::is_offline().then(|| {
            "HF_HUB_OFFLINE is set.\nUnset it, or run `hunch fetch` where there is a network and give --model a copy of \
             the folder that it prints."
                .into()
        })
    }

    /// A folder that needs no work. Ours comes first, since it is where a damaged snapshot's repair goes.
    fn whole(&self, commit: &str, files: &Hashes) -> Option<PathBuf> {
        let ours = self.dir.iter().map(|dir| dir.join(commit));
        let mut dirs = ours.chain(self.in_place.iter().map(|cache| cache.snapshot(commit)));
        let dir = dirs.find(|dir| absent(dir, files).is_empty())?;
        (self.mode != Mode::Repair || damaged(&dir, files).is_empty()).then_some(dir)
    }

    fn fill(&self, commit: &str, Contents { files, signs }: &Contents) -> Result<PathBuf> {
        let dir = self.own_dir()?.join(commit);
        let stop_if_offline = |wanted: &Hashes| match self.cannot_download() {
            Some(reason) if !wanted.is_empty() => {
                let names = wanted.keys().cloned().collect::<Vec<_>>().join(", ");
                bail!("{} lacks {names}, and {reason}", dir.display())
            }
            _ => Ok(()),
        };
        // What cannot work leaves nothing behind: no folder for a mistyped name, no write when offline.
        let mut unheld = absent(&dir, files);
        unheld.retain(|name, expected| self.mode == Mode::Look || self.candidates(name, expected).next().is_none());
        stop_if_offline(&unheld)?;
        let find_offer = || Offer::find(self.repository, commit, files);
        let offer = if unheld.is_empty() { None } else { Some(find_offer()?) };

        let _lock = self.lock()?;
        fs::create_dir_all(partial_dir(&dir)).map_err(|error| cannot_write(&dir, error))?;
        // Looked at again: whoever held the lock may have done the work.
        let mut wanted = Hashes::new();
        for (name, expected) in if self.mode == Mode::Repair { damaged(&dir, files) } else { absent(&dir, files) } {
            if dir.join(&name).exists() {
                log::info!("{name} is damaged; replacing it");
            }
            if !self.reuse(&dir, &name, &expected)? {
                wanted.insert(name, expected);
            }
        }
        stop_if_offline(&wanted)?;
        if !wanted.is_empty() {
            let mut offer = offer.map_or_else(find_offer, Ok)?;
            offer.files.retain(|name, _| wanted.contains_key(name));
            let check = || hunch_checkpoint::check_before_weights(&dir, self.takes_any_prompt, signs);
            download::all(&Hub::from_environment()?, self.repository, &offer.commit, &offer.files, &dir, check)?;
        }
        fs::remove_dir_all(partial_dir(&dir)).map_err(|error| cannot_write(&dir, error))?;
        Ok(dir)
    }

    fn candidates(&self, name: &str, expected: &Expected) -> impl Iterator<Item = PathBuf> {
        self.hf_caches().flat_map(move |cache| cache.candidates(name, expected))
    }

    /// Takes the file from a Hugging Face cache if a sound copy is there: by a hard link, which costs no space and
    /// outlives that cache, else by copying.
    fn reuse(&self, dir: &Path, name: &str, expected: &Expected) -> Result<bool> {
        let Some(theirs) = self.candidates(name, expected).find(|path| check::file(path, expected).is_ok()) else {
            return Ok(false);
        };
        log::info!("reusing {name} from {}", theirs.display());
        // Not the partial file's own name: a download must never write through a link into their cache.
        let draft = partial_dir(dir).join(REUSED_DRAFT);
        if draft.exists() {
            fs::remove_file(&draft).map_err(|error| cannot_write(&draft, error))?;
        }
        if fs::hard_link(&theirs, &draft).is_err() {
            download::ensure_room(dir, theirs.metadata()?.len())?;
            fs::copy(&theirs, &draft).map_err(|error| cannot_write(&draft, error))?;
        }
        download::publish(&draft, &dir.join(name))?;
        Ok(true)
    }

    /// Held until the file is dropped or the process dies, so a kill leaves no stale lock.
    fn lock(&self) -> Result<File> {
        let dir = self.own_dir()?;
        let path = dir.join(".lock");
        let opened = fs::create_dir_all(dir).and_then(|()| File::options().create(true).append(true).open(&path));
        let file = opened.map_err(|error| cannot_write(&path, error))?;
        let locked = file.try_lock().or_else(|error| match error {
            TryLockError::Error(error) => Err(error),
            TryLockError::WouldBlock => {
                log::info!("waiting for another hunch that is downloading {}", self.repository);
                file.lock()
            }
        });
        locked.map_err(|error| cannot_write(&path, error))?;
        Ok(file)
    }
}

fn ref_path(revision: &str) -> PathBuf {
    Path::new("refs").join(revision.replace('/', "%2F"))
}

fn absent(dir: &Path, files: &Hashes) -> Hashes {
    let mut files = files.clone();
    files.retain(|name, _| !dir.join(name).is_file());
    files
}

/// The files that are absent or fail their check.
fn damaged(dir: &Path, files: &Hashes) -> Hashes {
    let files: Vec<_> = files.clone().into_iter().collect();
    let is_sound = |(name, expected): &(String, Expected)| check::file(&dir.join(name), expected).is_ok();
    let verdicts = check::in_parallel(&files, check::hashing_threads(), is_sound);
    files.into_iter().zip(verdicts).filter(|(_, is_sound)| !is_sound).map(|(file, _)| file).collect()
}
