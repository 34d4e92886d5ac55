//! Reports GPU device nodes that this user cannot open, with the fix for their permissions.

use super::Severity::{Error, Note, Warning};
use super::hardware::has_gpu;
use super::{
    DoctorContext, DriverLoadResult, Finding, format_name_list, format_path, known_drivers,
};
use crate::devices::quote_for_shell;
use crate::os::system::DeviceNode;

/// A job scheduler denies access to unallocated GPUs, so an inaccessible node is only a note if
/// another GPU of its vendor works.
pub(super) fn report_inaccessible_nodes(
    context: &DoctorContext,
    nodes: &[DeviceNode],
) -> Option<Finding> {
    let vendor = nodes[0].vendor_id;
    let is_vendor_driver = |load_result: &DriverLoadResult| {
        known_drivers::find_known_driver(&load_result.library_path())
            .is_some_and(|known_driver| known_driver.vendor_ids.contains(&vendor))
    };
    let severity = match (
        has_gpu(context, Some(vendor)),
        known_drivers::get_vendor_name(vendor),
    ) {
        (true, _) => Note,
        (false, Some(_))
            if context.load_results().any(is_vendor_driver) && !has_gpu(context, None) =>
        {
            Error
        }
        (false, None) if has_gpu(context, None) => return None,
        _ => Warning,
    };
    let paths: Vec<String> = nodes.iter().map(|node| format_path(&node.path)).collect();
    let finding = Finding::new(
        severity,
        "device-node-closed",
        format!("This user cannot open {}.", format_name_list(&paths)),
    );
    let describe_node = |node: &DeviceNode| {
        format!(
            "{} has mode {:03o} and group {}",
            node.path.display(),
            node.permission_mode,
            node.group_name
        )
    };
    Some(add_permission_fix(
        finding.with_evidence(nodes.iter().map(describe_node)),
        nodes,
    ))
}

pub(super) fn add_permission_fix(finding: Finding, nodes: &[DeviceNode]) -> Finding {
    let paths: Vec<String> = nodes
        .iter()
        .map(|node| quote_for_shell(&node.path))
        .collect();
    match &nodes[0] {
        DeviceNode {
            permission_mode: mode,
            ..
        } if mode & 0o006 == 0o006 => finding.with_comment(
            "The file mode permits access; container or job device rules deny access.",
        ),
        DeviceNode {
            permission_mode: mode,
            group_name: group,
            ..
        } if mode & 0o060 == 0o060 && group != "root" => finding
            .with_command(format!(
                "sudo usermod -aG {} \"$(id -un)\"",
                quote_for_shell(group)
            ))
            .with_comment("Log in again to apply the group membership."),
        _ => finding
            .with_comment("To grant access until the next reboot:")
            .with_command(format!(
                "sudo setfacl -m \"u:$(id -un):rw\" {}",
                paths.join(" ")
            )),
    }
}
