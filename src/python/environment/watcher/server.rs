//! The watcher's process. It writes nothing but its socket, and ends at the first doubt.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::tree::Tree;
use super::{Answer, Identity, Mark, SOCKET, short_path};
use crate::bail;
use crate::error::Result;
use crate::python::environment::NOTES;
use crate::system::host;

/// It ends when nobody has asked for this long.
const IDLE: Duration = Duration::from_mins(15);
/// Only this kernel writes to these: ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs, by their magic numbers.
const LOCAL_FILE_SYSTEMS: [i128; 7] =
    [0xEF53, 0x5846_5342, 0x9123_683E, 0xF2F5_2010, 0x2FC1_2FC1, 0x0102_1994, 0x794C_7630];

/// Also ends when the socket is removed, or another watcher takes its place.
pub fn serve(prefix: &Path, socket_folder: &Path) -> Result<()> {
    // A list of processes would otherwise show the name of the link that it was started through.
    rustix::thread::set_name(c"mxb")?;
    let name = host::random_name()?;
    let identity = Identity::of(prefix)?;
    let (listener, displaced) = listen(socket_folder, &name)?;
    // One that cannot watch stays to say so, or each `exec` would start another.
    let mut tree = watch(prefix).ok();
    let started = Instant::now();
    let mut last_asked = started;
    while let Some(left) = IDLE.checked_sub(last_asked.elapsed()) {
        let mut sources = vec![PollFd::new(&displaced, PollFlags::IN), PollFd::new(&listener, PollFlags::IN)];
        sources.extend(tree.iter().map(|tree| PollFd::new(tree, PollFlags::IN)));
        poll(&mut sources, Some(&Timespec::try_from(left)?))?;
        if !sources[0].revents().is_empty() {
            break;
        }
        let is_asked = !sources[1].revents().is_empty();
        let asker = if is_asked { Some(listener.accept()?.0) } else { None };
        // Counting after the question takes in every change that came before it.
        let changes = tree.as_mut().map(Tree::changes).transpose()?;
        if let Some(mut asker) = asker {
            let mark = changes.map(|changes| Mark { watcher: name.clone(), changes });
            let answer = Answer { prefix: identity, age: started.elapsed(), mark };
            // It may have stopped waiting.
            let _ = asker.write_all(&serde_json::to_vec(&answer)?);
            last_asked = Instant::now();
        }
    }
    Ok(())
}

/// Takes the place of the cache's watcher. The second value becomes readable when this one has lost it.
fn listen(folder: &Path, name: &str) -> Result<(UnixListener, OwnedFd)> {
    let listener = UnixListener::bind(short_path(&File::open(folder)?, name))?;
    let displaced = inotify::init(CreateFlags::CLOEXEC)?;
    inotify::add_watch(&displaced, folder.join(name), WatchFlags::ATTRIB)?;
    fs::rename(folder.join(name), folder.join(SOCKET))?;
    Ok((listener, displaced))
}

fn watch(prefix: &Path) -> Result<Tree> {
    if !LOCAL_FILE_SYSTEMS.contains(&rustix::fs::statfs(prefix)?.f_type.into()) {
        bail!("another machine may write to {}", prefix.display());
    }
    // Editors draw on the same allowance of watches, so half of it is left to them.
    let allowed: usize = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?.trim().parse()?;
    Tree::watch(prefix, &prefix.join(NOTES), allowed / 2)
}
