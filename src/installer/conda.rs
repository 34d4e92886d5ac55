//! Lists and installs conda-forge's drivers with micromamba.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use bytesize::ByteSize;
use serde_json::Value;

use super::InstallError;
use super::store::{self, InstalledDriver, Manifest};
use super::tool::{Tool, ToolRunner};
use crate::devices::{Driver, parse_version_numbers};
use crate::{os, text};

pub const CHANNEL_NAME: &str = "conda-forge";
/// Each driver family and a package that has it. The first package with a version is preferred:
/// recent versions of `pocl` also depend on CUDA.
const PACKAGES: [(&str, &str); 3] = [
    ("pocl", "pocl-cpu"),
    ("pocl", "pocl"),
    ("intel", "intel-opencl-rt"),
];
/// Excludes every other channel, whatever the user's configuration files and variables say.
const COMMON_ARGS: &str = "--no-rc --no-env --override-channels --channel conda-forge";
const ROOT_DIRECTORY_NAME: &str = "root";
const MAX_LIST_AGE: Duration = Duration::from_hours(24);

/// One version of a driver on conda-forge.
#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    /// As in device ids.
    pub family: &'static str,
    pub package_name: &'static str,
    pub version: String,
}

/// An operand such as `pocl=6.0`.
#[derive(Clone, Debug, PartialEq)]
pub struct ReleaseQuery {
    pub family: &'static str,
    /// The leading components of the version. Empty selects the latest.
    pub version_prefix: String,
}

fn is_valid_version(version: &str) -> bool {
    version.starts_with(|c: char| c.is_ascii_digit())
        && version
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._".contains(c))
}

impl Release {
    fn new(package_name: &str, version: &str) -> Option<Self> {
        let (family, package_name) = PACKAGES.into_iter().find(|entry| entry.1 == package_name)?;
        is_valid_version(version).then(|| Self {
            family,
            package_name,
            version: version.into(),
        })
    }

    /// Parses `name=version`.
    fn parse(package_spec: &str) -> Option<Self> {
        let (name, version) = package_spec.split_once('=')?;
        Self::new(name, version)
    }

    /// Reads the package records of the conda prefix that registers `driver`, if it is in one.
    pub fn from_driver(driver: &Driver) -> Option<Self> {
        // The file is PREFIX/etc/OpenCL/vendors/NAME.icd.
        let prefix = Path::new(&driver.registration_source).ancestors().nth(4)?;
        let mut records = fs::read_dir(prefix.join("conda-meta")).ok()?.flatten();
        let library_name = driver.library_path.as_ref().ok()?.file_name()?.to_str()?;
        records.find_map(|record| {
            // The name is PACKAGE-VERSION-BUILD.json.
            let name = record.file_name().into_string().ok()?;
            let (package_name, version) = name.rsplit_once('-')?.0.rsplit_once('-')?;
            Self::new(package_name, version).filter(|release| library_name.contains(release.family))
        })
    }

    pub fn format_id(&self) -> String {
        format!("{}-{}", self.family, self.version)
    }

    fn format_package_spec(&self) -> String {
        format!("{}={}", self.package_name, self.version)
    }

    pub fn to_query(&self) -> ReleaseQuery {
        ReleaseQuery {
            family: self.family,
            version_prefix: self.version.clone(),
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        let [a, b] = [self, other].map(|release| parse_version_numbers(&release.version));
        (self.family, a, &self.version).cmp(&(other.family, b, &other.version))
    }
}

impl ReleaseQuery {
    /// Also accepts an id, such as `pocl-6.0`.
    pub fn parse(operand: &str) -> Option<Self> {
        let (name, version) = operand.split_once(['=', '-']).unwrap_or((operand, ""));
        let mut families = PACKAGES.into_iter().map(|entry| entry.0);
        let family = families.find(|family| family.eq_ignore_ascii_case(name))?;
        (name == operand || is_valid_version(version)).then(|| Self {
            family,
            version_prefix: version.into(),
        })
    }

    /// An exact match, or else the latest match. `releases` is sorted.
    fn select_release<'a>(&self, releases: &'a [Release]) -> Option<&'a Release> {
        let candidates = releases
            .iter()
            .filter(|release| release.family == self.family);
        let prefix = format!("{}.", self.version_prefix);
        let exact_match =
            (candidates.clone()).find(|release| release.version == self.version_prefix);
        exact_match.or_else(|| {
            let mut candidates = candidates.rev();
            candidates.find(|release| prefix == "." || release.version.starts_with(&prefix))
        })
    }
}

impl fmt::Display for ReleaseQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.version_prefix.as_str() {
            "" => f.write_str(self.family),
            version => write!(f, "{}={version}", self.family),
        }
    }
}

fn get_list_cache_path() -> Option<PathBuf> {
    let file_name = format!("releases-{}.txt", std::env::consts::ARCH);
    Some(os::paths::get_cache_directory()?.join(file_name))
}

/// The result of a search in the last day.
pub(super) fn read_cached_releases() -> Option<Vec<Release>> {
    let path = get_list_cache_path()?;
    if path.metadata().ok()?.modified().ok()?.elapsed().ok()? > MAX_LIST_AGE {
        return None;
    }
    let content = text::read_text(&path, ByteSize::mib(1)).ok()?;
    content.lines().map(Release::parse).collect()
}

fn parse_search_output(output: &str) -> Option<Vec<Release>> {
    let json: Value = serde_json::from_str(output).ok()?;
    let packages = json["result"]["pkgs"].as_array()?.iter();
    let parse_package =
        |package: &Value| Release::new(package["name"].as_str()?, package["version"].as_str()?);
    Some(packages.filter_map(parse_package).collect())
}

/// Recent versions of micromamba download into a subdirectory for each channel and platform.
fn sum_archive_sizes(directory: &Path) -> u64 {
    let get_size = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let metadata = entry.metadata().ok()?;
        // An archive and its extracted directory are both named PACKAGE-VERSION-BUILD.
        match (name.matches('-').count() >= 2, metadata.is_dir()) {
            (true, false) => Some(metadata.len()),
            (false, true) => Some(sum_archive_sizes(&entry.path())),
            _ => None,
        }
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(get_size).sum()
}

/// Returns the completed fraction and a description, from the output of `micromamba create`.
fn parse_progress(output: &str, downloaded_bytes: u64) -> (f64, String) {
    let find_value = |label| {
        let line = output
            .lines()
            .find_map(|line| line.trim().strip_prefix(label))?;
        line.split_whitespace().next()
    };
    let package_count = output
        .lines()
        .filter(|line| line.starts_with("  + "))
        .count();
    let linked_count = output
        .lines()
        .filter(|line| line.starts_with("Linking "))
        .count();
    match find_value("Total download:").and_then(|size| size.parse::<ByteSize>().ok()) {
        _ if linked_count > 0 => {
            let package_count = package_count.max(linked_count);
            let fraction = linked_count as f64 / package_count as f64;
            (
                0.85 + 0.15 * fraction,
                format!("linking package {linked_count} of {package_count}"),
            )
        }
        Some(total_size) => {
            let total_bytes = total_size.as_u64().max(downloaded_bytes).max(1);
            let [downloaded, total] = [downloaded_bytes, total_bytes].map(text::format_bytes);
            let fraction = downloaded_bytes as f64 / total_bytes as f64;
            (
                0.1 + 0.75 * fraction,
                format!("downloading, {downloaded} of {total}"),
            )
        }
        None => (0.05, "resolving dependencies".into()),
    }
}

impl ToolRunner<'_> {
    fn run_micromamba(
        &self,
        args: &[&OsStr],
        on_output: &mut dyn FnMut(&str),
    ) -> Result<String, InstallError> {
        let root_directory = self.staging_directory.join(ROOT_DIRECTORY_NAME);
        let mut all_args = args.to_vec();
        all_args.extend(COMMON_ARGS.split(' ').map(OsStr::new));
        all_args.extend([OsStr::new("--root-prefix"), root_directory.as_os_str()]);
        self.run_monitored_tool(Tool::Micromamba, &all_args, on_output)
    }

    /// Sorted by family and version.
    pub(super) fn search_releases(&self) -> Result<Vec<Release>, InstallError> {
        let mut releases = Vec::new();
        for (_, package_name) in PACKAGES {
            self.report_progress(0.0, format!("searching {CHANNEL_NAME} for {package_name}"));
            let args = ["search", package_name, "--json"].map(OsStr::new);
            let matches = parse_search_output(&self.run_micromamba(&args, &mut |_| {})?);
            releases.extend(matches.ok_or(InstallError::InvalidSearchOutput(package_name))?);
        }
        // The sort is stable, so the preferred package of each version remains.
        releases.sort_by(Release::compare);
        releases.dedup_by(|a, b| a.compare(b).is_eq());
        // Without a network, micromamba may succeed with an empty list.
        if let Some(path) = get_list_cache_path().filter(|_| !releases.is_empty()) {
            let lines = Vec::from_iter(releases.iter().map(Release::format_package_spec));
            // A failed write only causes another search.
            let _ = fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| os::write_atomically(&path, lines.join("\n").as_bytes()));
        }
        Ok(releases)
    }

    pub(super) fn resolve_release(&self, query: &ReleaseQuery) -> Result<Release, InstallError> {
        let cached_releases = read_cached_releases().unwrap_or_default();
        if let Some(release) = query.select_release(&cached_releases) {
            return Ok(release.clone());
        }
        let releases = self.search_releases()?;
        let release = query.select_release(&releases).cloned();
        release.ok_or_else(|| InstallError::UnknownVersion {
            request: query.to_string(),
            versions: (releases.into_iter())
                .filter(|release| release.family == query.family)
                .map(|release| release.version)
                .collect(),
        })
    }

    pub(super) fn install_release(
        &self,
        release: &Release,
    ) -> Result<InstalledDriver, InstallError> {
        let id = release.format_id();
        let staged_prefix = self.staging_directory.join("prefix");
        let final_prefix = store::get_prefix(&id)?;
        let exact_spec = format!("{}=={}", release.package_name, release.version);
        let args: [&OsStr; _] = [
            "create".as_ref(),
            exact_spec.as_ref(),
            "--yes".as_ref(),
            "--prefix".as_ref(),
            staged_prefix.as_ref(),
            // Libraries and the .icd file contain the absolute path of their prefix.
            "--relocate-prefix".as_ref(),
            final_prefix.as_ref(),
        ];
        let download_directory = self
            .staging_directory
            .join(ROOT_DIRECTORY_NAME)
            .join("pkgs");
        let mut last_message = String::new();
        self.run_micromamba(&args, &mut |output| {
            let (fraction, message) =
                parse_progress(output, sum_archive_sizes(&download_directory));
            if message != last_message {
                last_message.clone_from(&message);
                self.report_progress(fraction, message);
            }
        })?;
        let manifest = Manifest {
            id,
            source: CHANNEL_NAME.into(),
            packages: vec![release.format_package_spec()],
            ..Manifest::default()
        };
        store::publish_prefix(&staged_prefix, manifest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn query_selects_an_exact_or_the_latest_matching_version() {
        let specs = [
            "pocl=3.1",
            "pocl-cpu=6.0",
            "pocl-cpu=6.0.1",
            "pocl-cpu=60.1",
        ];
        let releases = specs.map(|spec| Release::parse(spec).unwrap());
        let select_id = |operand| {
            let release = ReleaseQuery::parse(operand)?.select_release(&releases)?;
            Some(release.version.as_str())
        };
        assert_eq!(
            ["pocl", "PoCL=6", "pocl-6.0", "pocl=3.1"].map(select_id),
            ["60.1", "6.0.1", "6.0", "3.1"].map(Some)
        );
        for operand in [
            "pocl=5",
            "intel",
            "pocl=",
            "pocl=../6",
            "other::pocl=6.0",
            "pocl=6 -c x",
        ] {
            assert_eq!(select_id(operand), None, "{operand}");
        }
    }

    #[test]
    fn progress_follows_the_download_and_the_linking() {
        let plan = "  + a  1  conda-forge\n  + b  1  conda-forge\n  Total download: 2MB\n";
        assert_eq!(parse_progress("", 0).1, "resolving dependencies");
        assert!((parse_progress(plan, 1_000_000).0 - 0.475).abs() < 1e-9);
        let cache = tempfile::tempdir().unwrap();
        let directory = cache.path().join("https/host/conda-forge/linux-64");
        fs::create_dir_all(directory.join("a-1-0")).unwrap();
        for name in ["a-1-0.conda", "a-1-0/b-c-d", "urls.txt"] {
            fs::write(directory.join(name), "12345").unwrap();
        }
        assert_eq!(sum_archive_sizes(cache.path()), 5);
        let output = format!("{plan}Linking a-1-0\n");
        assert_eq!(parse_progress(&output, 0).1, "linking package 1 of 2");
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn accepted_versions_are_plain_file_names(operand in "pocl[=-][0-9./a* =-]{0,6}") {
            if let Some(query) = ReleaseQuery::parse(&operand) {
                prop_assert!(!query.version_prefix.contains(['/', ' ', '*', '=']));
            }
        }
    }
}
