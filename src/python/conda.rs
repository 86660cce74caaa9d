//! Programs from conda-forge, through rattler: the interpreter, and uv.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rattler::install::{InstallDriver, InstallOptions, link_package};
use rattler_conda_types::prefix::Prefix;
use rattler_conda_types::{
    Channel, ChannelConfig, GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_package_streaming::read::{extract_conda_via_buffering, extract_tar_bz2};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask};

use crate::digest::{Digest, Fields};
use crate::error;
use crate::error::{Context, Result};
use crate::lockfile::CondaPackage;
use crate::names::platform::Platform;
use crate::remote::http::{Address, USER_AGENT};
use crate::session::Session;
use crate::store::files;
use crate::system::host::Host;
use crate::text;

const CHANNEL: &str = "conda-forge";
const MIRROR_HELP: &str = "to use a mirror of conda-forge, set MXB_CONDA_CHANNEL to its address";

/// The system that packages are chosen for.
#[derive(Clone, Copy)]
pub struct System {
    pub subdir: Subdir,
    pub glibc: u8,
}

impl System {
    pub fn of(platform: Platform, glibc: u8) -> Self {
        let subdir = match platform {
            Platform::Amd64 => Subdir::Linux64,
            Platform::Arm64 => Subdir::LinuxAarch64,
        };
        Self { subdir, glibc }
    }

    /// This machine, taken to be as old as conda-forge allows.
    pub fn host() -> Result<Self> {
        Ok(Self {
            subdir: Subdir::current().ok_or_else(|| error!("conda-forge has no programs for this machine"))?,
            glibc: 17,
        })
    }

    /// Without these, the solver falls back in silence to packages so old that they state no needs.
    fn virtual_packages(self) -> Result<Vec<GenericVirtualPackage>> {
        let glibc = format!("2.{}", self.glibc);
        let own: &[(&str, &str)] =
            if self.subdir.is_linux() { &[("__glibc", &glibc), ("__linux", "4.18")] } else { &[("__osx", "11.0")] };
        let package = |(name, version): &(&str, &str)| {
            Ok(GenericVirtualPackage { name: name.parse()?, version: version.parse()?, build_string: "0".parse()? })
        };
        own.iter().chain(&[("__unix", "0")]).map(package).collect()
    }
}

fn channel(host: &Host) -> Result<Address> {
    if let Some(address) = host.variable("MXB_CONDA_CHANNEL") {
        return Address::parse(address).context(|| "MXB_CONDA_CHANNEL")?.below("");
    }
    let condarc = host.variable("CONDARC").map(Into::into).or_else(|| Some(host.home.as_ref()?.join(".condarc")));
    let condarc = condarc.and_then(|path| text::read(&path).ok()).unwrap_or_default();
    let in_condarc = condarc.lines().find_map(|line| line.strip_prefix("channel_alias:")?.split_whitespace().next());
    let alias = match host.variable("CONDA_CHANNEL_ALIAS").or(in_condarc) {
        Some(alias) => Address::parse(alias.trim_matches(['"', '\''])).context(|| "conda's channel_alias")?,
        None => Address::new(ChannelConfig::default_with_root_dir(host.folder.clone()).channel_alias),
    };
    alias.below(&format!("{CHANNEL}/"))
}

/// The newest packages that satisfy `specs`, by name.
pub fn solve(
    session: &Session<'_>,
    specs: &[String],
    system: System,
    as_of: Option<Timestamp>,
) -> Result<Vec<CondaPackage>> {
    let wanted = format!("{} for {}", specs[0], system.subdir);
    session.http.require_online(&wanted)?;
    let _progress = session.reporter.progress("Resolving", &wanted, None);
    let address = channel(&session.host)?;
    let specs =
        specs.iter().map(|spec| MatchSpec::from_str(spec, ParseStrictness::Lenient)).collect::<Result<Vec<_>, _>>()?;
    let mut url = address.url.clone();
    if let Some(login) = &address.login {
        let _ = (url.set_username(&login.username), url.set_password(Some(login.password.expose())));
    }
    // rattler records the channel's address beside what it caches, so a login must not outlive the query.
    let scratch = session.store.scratch()?;
    let cache = if address.login.is_some() { scratch.path().to_owned() } else { session.store.folder("repodata") };
    let query = async {
        let client = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(session.http.timeout)
            .read_timeout(session.http.timeout);
        let gateway = Gateway::builder().with_client(client.no_gzip().build()?).with_cache_dir(cache).finish();
        Ok::<_, crate::error::Error>(
            gateway
                .query([Channel::from_url(url)], [system.subdir, Subdir::NoArch], specs.clone())
                .recursive(true)
                .execute()
                .await?,
        )
    };
    let available = session
        .http
        .runtime()?
        .block_on(query)
        .context(|| format!("cannot read {address}"))
        .map_err(|error| error.help(MIRROR_HELP))?;
    let task = SolverTask {
        specs,
        virtual_packages: system.virtual_packages()?,
        exclude_newer: as_of.map(Into::into),
        ..SolverTask::from_iter(&available.repodata)
    };
    let solution = rattler_solve::resolvo::Solver.solve(task).context(|| format!("{CHANNEL} has no {wanted}"));
    let mut packages = solution
        .map_err(|error| error.help("choose another version"))?
        .records
        .iter()
        .map(convert)
        .collect::<Result<Vec<_>>>()?;
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(packages)
}

fn convert(record: &RepoDataRecord) -> Result<CondaPackage> {
    let package = &record.package_record;
    let file = format!("{}/{}", package.subdir, record.identifier);
    let (Some(hash), Some(size)) = (package.sha256, package.size) else {
        return Err(error!("{CHANNEL} gives no hash for {file}").help(MIRROR_HELP));
    };
    Ok(CondaPackage {
        name: package.name.as_normalized().to_owned(),
        version: package.version.to_string(),
        file,
        hash: Digest::from_bytes(hash.into()),
        size,
    })
}

/// The packages of an interpreter. The C++ runtime is among them, so that wheels need only libc from the base.
pub fn solve_python(
    session: &Session<'_>,
    version: &str,
    system: System,
    as_of: Option<Timestamp>,
) -> Result<Vec<CondaPackage>> {
    let minor: u32 = version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0);
    // The other builds of a version are PyPy, GraalPy and the one without the global lock.
    let build = if minor >= 13 { format!("*_cp3{minor}") } else { "*_cpython".to_owned() };
    let mut specs = vec![format!("python {version}.* {build}")];
    specs.extend(system.subdir.is_linux().then(|| "libstdcxx-ng".to_owned()));
    solve(session, &specs, system, as_of)
}

pub fn digest(packages: &[CondaPackage]) -> Digest {
    Fields::new().set_list("packages", packages.iter().map(|package| package.hash)).key("conda/1")
}

pub fn address(host: &Host, package: &CondaPackage) -> Result<Address> {
    match text::is_safe_path(&package.file) {
        true => channel(host)?.below(&format!("./{}", package.file)),
        false => Err(error!("`{}` is not a file of a channel", package.file)),
    }
}

pub fn fetch(session: &Session<'_>, packages: &[CondaPackage]) -> Result<()> {
    let missing: Vec<&CondaPackage> = packages.iter().filter(|package| !session.store.has(&package.blob())).collect();
    let Some(first) = missing.first() else { return Ok(()) };
    session.http.require_online(&first.file)?;
    let bytes = missing.iter().map(|package| package.size).sum();
    let what = format!("{} from {CHANNEL} ({})", text::count(missing.len(), "package"), text::size(bytes));
    let progress = session.reporter.progress("Downloading", what, Some(bytes));
    let download =
        |package: &&CondaPackage| session.download(&address(&session.host, package)?, package.blob().into(), &progress);
    session.http.pool.map(&missing, download).map(drop).map_err(|error| error.or_help(MIRROR_HELP))
}

/// A folder with the files of a package that has been fetched, as it has them.
pub fn unpack(session: &Session<'_>, package: &CondaPackage) -> Result<PathBuf> {
    session.store.tree(&Fields::new().set("package", package.hash).key("conda-package/1"), |target| {
        let _permit = session.cpu.acquire()?;
        let file = std::io::BufReader::new(session.store.open_checked(&package.hash)?);
        let extract = if package.file.ends_with(".conda") { extract_conda_via_buffering } else { extract_tar_bz2 };
        extract(file, target).map(drop).context(|| format!("cannot unpack {}", package.file))
    })
}

/// Installs `packages` into `folder`, set up to run from `prefix`.
pub fn install(
    session: &Session<'_>,
    packages: &[CondaPackage],
    subdir: Subdir,
    folder: &Path,
    prefix: &Path,
) -> Result<()> {
    fetch(session, packages)?;
    let unpacked = session.cpu.map(packages, |package| unpack(session, package))?;
    let _permit = session.cpu.acquire()?;
    session.http.runtime()?.block_on(async {
        let (driver, target) = (InstallDriver::builder().finish(), Prefix::create(folder)?);
        for (package, unpacked) in packages.iter().zip(&unpacked) {
            let options = InstallOptions {
                target_prefix: Some(prefix.to_owned()),
                platform: Some(subdir),
                // An edit inside an environment must not reach the packages that others are made from.
                allow_hard_links: Some(false),
                ..InstallOptions::default()
            };
            link_package(unpacked, &target, &driver, options)
                .await
                .context(|| format!("cannot install {}", package.file))?;
        }
        Ok::<(), crate::error::Error>(())
    })?;
    // These are conda's own bookkeeping, and name this machine's paths.
    let _ = std::fs::remove_file(folder.join("CACHEDIR.TAG"));
    ["conda-meta", "__clobbers__"].iter().try_for_each(|name| files::remove_folder(&folder.join(name)))
}
