use super::*;
use crate::testing::parse_spec;
use crate::trace::wire::ReplaceOutcome::{IndivisibleGlobalSize, OtherGlobalSize, OtherLocalSize};

#[test]
fn selects_a_geometry_only_where_the_spec_applies() {
    let origin = "origin: { program: 0123, global: [64], local: [8] }";
    let unchanged = format!("global: 64\nlocal: 8\n{origin}");
    let new_local = format!("global: 64\nlocal: 16\n{origin}");
    let new_global = format!("global: 16\nlocal: 8\n{origin}");
    let no_local = format!("global: 64\n{origin}");
    let cases: [(&str, &[u64], &[u64], _); 11] = [
        (&unchanged, &[30], &[5], Ok((30, Some(5)))),
        (&new_local, &[128], &[8], Ok((128, Some(16)))),
        (&new_local, &[72], &[8], Err(IndivisibleGlobalSize)),
        (&new_local, &[128], &[4], Err(OtherLocalSize)),
        (&new_global, &[64], &[8], Ok((16, Some(8)))),
        (&new_global, &[128], &[8], Err(OtherGlobalSize)),
        (&no_local, &[64], &[8], Ok((64, None))),
        ("global: 4", &[30], &[5], Ok((30, Some(5)))),
        ("global: 4\nlocal: 2", &[30], &[], Ok((30, Some(2)))),
        (
            "global: 4\nlocal: 2",
            &[4, 4],
            &[],
            Err(IndivisibleGlobalSize),
        ),
        ("global: 4\nlocal: 2", &[], &[], Err(IndivisibleGlobalSize)),
    ];
    for (yaml, global_size, local_size, expected) in cases {
        let replacement = Replacement::from_spec(&parse_spec(yaml).unwrap()).unwrap();
        let geometry = replacement.request.select_geometry(&LaunchGeometry {
            global_size: global_size.into(),
            local_size: local_size.into(),
            global_offset: Vec::new(),
        });
        let sizes = geometry.map(|found| (found.global_size[0], found.local_size.first().copied()));
        assert_eq!(sizes, expected, "{yaml} {global_size:?} {local_size:?}");
    }
}

#[test]
fn origin_round_trips() {
    let origin = SpecOrigin {
        program_fingerprint: Some(0x12e4),
        source_path: Some("k.cl.orig".into()),
        global_size: vec![4, 2],
        local_size: vec![2, 1],
        device_id: Some("a: b/cpu".into()),
        median_seconds: Some(1.5e-4),
    };
    let yaml = origin.format_yaml();
    assert_eq!(
        parse_spec(&yaml).unwrap().origin.unwrap().format_yaml(),
        yaml
    );
    let error = parse_spec("origin: { program: xyz }").unwrap_err();
    assert!(error.to_string().contains("hexadecimal"), "{error}");
}

#[test]
fn a_replacement_needs_no_command_of_its_spec() {
    let spec = parse_spec(
        "generate: exit 1\nexpect: { command: exit 1 }\n\
         args: [{ name: y, type: float, fill: generated, output: true }]",
    )
    .unwrap();
    assert!(spec.find_valid_plan().is_err());
    assert_eq!(
        Replacement::from_spec(&spec).unwrap().request.local_bytes,
        [0]
    );
}
