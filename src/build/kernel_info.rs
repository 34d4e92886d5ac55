//! The properties of built kernels, from driver queries and from the build log.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::BuildArtifact;
use crate::opencl::{self, Kernel};
use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelInfo {
    pub name: String,
    /// Declarations such as "global const float *x", or "?" if the driver does not report them.
    #[serde(rename = "arguments")]
    pub argument_declarations: Vec<String>,
    #[serde(rename = "max_work_group")]
    pub max_work_group_size: Option<u64>,
    pub work_group_multiple: Option<u64>,
    pub local_bytes: Option<u64>,
    pub private_bytes: Option<u64>,
    #[serde(rename = "registers")]
    pub register_count: Option<u64>,
    pub spill_bytes: Option<u64>,
    /// 1 if the driver reports that the kernel was not vectorized.
    pub vector_width: Option<u64>,
    /// Stays in the worker.
    #[serde(skip)]
    pub required_work_group_size: Option<[usize; 3]>,
}

/// A formatted metric, with its previous value if it has changed.
pub struct KernelMetric {
    pub label: &'static str,
    pub value: String,
    pub previous_value: Option<String>,
}

impl KernelMetric {
    fn new(label: &'static str, value: String, previous: Option<String>) -> Self {
        Self {
            label,
            previous_value: previous.filter(|previous| *previous != value),
            value,
        }
    }
}

impl std::fmt::Display for KernelMetric {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.label, self.value)?;
        if let Some(previous) = &self.previous_value {
            write!(f, " (was {previous})")?;
        }
        Ok(())
    }
}

impl BuildArtifact {
    pub fn find_kernel(&self, name: &str) -> Option<&KernelInfo> {
        self.kernels.get(
            self.kernels
                .binary_search_by(|info| info.name.as_str().cmp(name))
                .ok()?,
        )
    }

    pub fn compare_binary_size(&self, previous: Option<&Self>) -> KernelMetric {
        KernelMetric::new(
            "binary",
            text::format_bytes(self.binary_bytes),
            previous.map(|previous| text::format_bytes(previous.binary_bytes)),
        )
    }
}

impl KernelInfo {
    /// `with_arguments` must be false for a program without source: some drivers crash when its
    /// arguments are queried.
    pub fn query_kernels(
        kernels: &[Kernel],
        log: &str,
        with_arguments: bool,
    ) -> opencl::Result<Vec<Self>> {
        let mut info_from_log = parse_log_metrics(log);
        let query_kernel = |kernel: &Kernel| {
            let name = kernel.name()?;
            let get_declaration = |index| {
                if with_arguments && let Ok(declaration) = kernel.get_argument_declaration(index) {
                    declaration
                } else {
                    "?".into()
                }
            };
            Ok(Self {
                argument_declarations: (0..kernel.argument_count()?).map(get_declaration).collect(),
                max_work_group_size: kernel.max_work_group_size().ok().map(|size| size as u64),
                work_group_multiple: kernel
                    .preferred_work_group_multiple()
                    .ok()
                    .map(|size| size as u64),
                local_bytes: kernel.local_memory_bytes().ok(),
                private_bytes: kernel.private_memory_bytes().ok(),
                required_work_group_size: (kernel.required_work_group_size().ok())
                    .and_then(|size| size.try_into().ok())
                    .filter(|size| *size != [0; 3]),
                name: name.clone(),
                ..info_from_log.remove(name.as_str()).unwrap_or_default()
            })
        };
        let mut infos = kernels
            .iter()
            .map(query_kernel)
            .collect::<opencl::Result<Vec<_>>>()?;
        // Drivers list kernels in different orders, and panes should line up.
        infos.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(infos)
    }

    /// Lists the available metrics, compared with the kernel of the same name in `previous`.
    pub fn compare_metrics(&self, previous: Option<&BuildArtifact>) -> Vec<KernelMetric> {
        let previous_metrics = previous
            .and_then(|product| product.find_kernel(&self.name))
            .map_or_default(Self::list_metrics);
        let find_previous = |label| {
            previous_metrics
                .iter()
                .find(|(other, _)| *other == label)
                .map(|(_, value)| value.clone())
        };
        self.list_metrics()
            .into_iter()
            .map(|(label, value)| KernelMetric::new(label, value, find_previous(label)))
            .collect()
    }

    fn list_metrics(&self) -> Vec<(&'static str, String)> {
        let format_number = |value: Option<u64>| value.map(|value| value.to_string());
        let format_width = |width| {
            if width > 1 {
                format!("×{width}")
            } else {
                "no".into()
            }
        };
        let metrics = [
            ("vectorized", self.vector_width.map(format_width)),
            ("registers", format_number(self.register_count)),
            ("spills", self.spill_bytes.map(text::format_bytes)),
            (
                "max work-group size",
                format_number(self.max_work_group_size),
            ),
            (
                "preferred multiple",
                format_number(self.work_group_multiple),
            ),
            ("local", self.local_bytes.map(text::format_bytes)),
            ("private", self.private_bytes.map(text::format_bytes)),
        ];
        metrics
            .into_iter()
            .filter_map(|(label, value)| Some((label, value?)))
            .collect()
    }
}

/// Parses the output of NVIDIA's `-cl-nv-verbose` and of Intel's vectorizer.
pub fn parse_log_metrics(log: &str) -> HashMap<&str, KernelInfo> {
    let mut infos: HashMap<&str, KernelInfo> = HashMap::new();
    let parse_number_before = |line: &str, unit: &str| {
        line.split_once(unit)?
            .0
            .split_whitespace()
            .next_back()?
            .parse::<u64>()
            .ok()
    };
    let mut entry_name = "";
    let mut function_name = "";
    for line in log.lines().filter(|line| line.starts_with(['p', 'K', ' '])) {
        if let Some((name, status)) = line
            .strip_prefix("Kernel \"")
            .and_then(|suffix| suffix.split_once("\" was "))
        {
            let width = status
                .strip_prefix("successfully vectorized (")
                .and_then(|suffix| parse_number_before(suffix, ")"));
            infos.entry(name).or_default().vector_width = Some(width.unwrap_or(1));
        } else if let Some((_, suffix)) = line.split_once("Compiling entry function '") {
            entry_name = suffix.split('\'').next().unwrap_or_default();
        } else if let Some((_, name)) = line.split_once("Function properties for ") {
            function_name = name.trim();
        } else if let Some(bytes) = parse_number_before(line, " bytes spill stores") {
            infos.entry(function_name).or_default().spill_bytes = Some(bytes);
        } else if line.starts_with("ptxas")
            && let Some(registers) = parse_number_before(line, " registers")
        {
            infos.entry(entry_name).or_default().register_count = Some(registers);
        }
    }
    infos
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_log_metrics_to_each_kernel() {
        let infos = parse_log_metrics(
            "ptxas info    : Compiling entry function 'a' for 'sm_90'\n\
             ptxas info    : Function properties for a\n\
             ptxas         .     64 bytes stack frame, \
             48 bytes spill stores, 52 bytes spill loads\n\
             ptxas info    : Function properties for helper\n\
             ptxas         .     0 bytes stack frame, \
             0 bytes spill stores, 0 bytes spill loads\n\
             ptxas info    : Used 255 registers, used 0 barriers\n\
             Kernel \"b\" was successfully vectorized (16)\n\
             Kernel \"c\" was not vectorized",
        );
        assert_eq!(
            (infos["a"].register_count, infos["a"].spill_bytes),
            (Some(255), Some(48))
        );
        assert_eq!(
            (infos["b"].vector_width, infos["c"].vector_width),
            (Some(16), Some(1))
        );
    }
}
