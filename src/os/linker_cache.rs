//! Parses `/etc/ld.so.cache`, the dynamic linker's index of libraries.

const CACHE_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";

/// Returns each soname and its path. An old-format table may come first. Offsets are relative to
/// the new-format header.
pub(super) fn parse_cache(bytes: &[u8]) -> Vec<(String, String)> {
    const HEADER_BYTES: usize = 48;
    const ENTRY_BYTES: usize = 24;
    let table = memchr::memmem::find(bytes, CACHE_MAGIC).map_or(&[][..], |start| &bytes[start..]);
    let read_u32 =
        |offset: usize| Some(u32::from_ne_bytes(*table.get(offset..)?.first_chunk()?) as usize);
    let read_string = |offset: usize| {
        let tail = table.get(read_u32(offset)?..)?;
        Some(
            String::from_utf8_lossy(&tail[..tail.iter().take(4096).position(|&byte| byte == 0)?])
                .into_owned(),
        )
    };
    let entry_offsets = (0..read_u32(CACHE_MAGIC.len()).unwrap_or(0))
        .map(|index| HEADER_BYTES + index * ENTRY_BYTES);
    entry_offsets
        .map_while(|start| Some((read_string(start + 4)?, read_string(start + 8)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn parsed_cache_matches_ldconfig_output() {
        let stdout = std::process::Command::new("/sbin/ldconfig")
            .arg("-p")
            .output()
            .unwrap()
            .stdout;
        let parse_line = |line: &str| {
            Some((
                line.split_whitespace().next()?.into(),
                line.split_once(" => ")?.1.into(),
            ))
        };
        let expected: Vec<(String, String)> = String::from_utf8(stdout)
            .unwrap()
            .lines()
            .filter_map(parse_line)
            .collect();
        assert!(expected.len() > 10);
        assert_eq!(
            parse_cache(&std::fs::read("/etc/ld.so.cache").unwrap()),
            expected
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn corrupted_cache_yields_bounded_entry_count(
            payload in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..400),
        ) {
            let entries = parse_cache(&[CACHE_MAGIC, &payload].concat());
            prop_assert!(entries.len() <= payload.len() / 24 + 1);
        }
    }
}
