//! Parses clinfo output, complete or pasted: text, `--raw`, `--json`, and that of AMD's clinfo.
//! Lines such as `CL_DEVICE_NAME: value`, which users' own programs print, are parsed too.
//!
//! Every format is converted to the same stream of [`DumpToken`]s. A missing or truncated value is
//! omitted, and is therefore unknown.

mod json;
mod labels;
mod lines;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::input::InputErrorKind;
use crate::devices::catalog::{PROPERTY_DEFINITIONS, PropertyDefinition};
use crate::history::stored_device::{self, QuerySupport};
use crate::history::{Record, RecordKind};
use syntax::LineSyntax;

const MAX_DEVICE_COUNT: usize = 1024;

type PropertyMap = Map<String, Value>;

#[derive(Debug)]
enum DumpToken {
    /// The start of the platforms, with their declared count.
    PlatformList(Option<usize>),
    /// The start of one platform's devices, with their declared count.
    DeviceList(Option<usize>),
    /// A property, with its value as `--raw` or the text format would print it.
    Property(&'static PropertyDefinition, String, LineSyntax),
    /// The trailer that clinfo prints after the last device.
    End,
}

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap_or_else(|error| unreachable!("{error}"))
}

/// Returns one record for each dump in `content`.
pub fn parse_dumps(content: &str) -> Result<Vec<Record>, InputErrorKind> {
    static JSON_SIGNATURE: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r#""platforms"\s*:\s*\["#));
    let tokens = if JSON_SIGNATURE.is_match(content) {
        json::tokenize_json(content)
    } else {
        lines::tokenize_lines(content)
    };
    let mut records = Vec::new();
    for dump_tokens in syntax::split_dumps(tokens) {
        let mut parser = DumpParser::default();
        for token in dump_tokens {
            parser.consume_token(token)?;
        }
        parser.remove_spurious_devices();
        if parser.has_valid_device() || parser.is_complete() {
            records.push(parser.into_record());
        }
    }
    if records.is_empty() {
        return Err(InputErrorKind::UnknownFormat);
    }
    Ok(records)
}

/// The devices of one platform.
struct DeviceList {
    platform_index: Option<usize>,
    declared_count: Option<usize>,
}

struct ParsedDevice {
    list_index: usize,
    properties: PropertyMap,
}

#[derive(Default)]
struct DumpParser {
    declared_platform_count: Option<usize>,
    platforms: Vec<PropertyMap>,
    device_lists: Vec<DeviceList>,
    devices: Vec<ParsedDevice>,
    /// Whether the last platform may still receive properties.
    is_platform_open: bool,
    has_ended: bool,
}

impl DumpParser {
    fn consume_token(&mut self, token: DumpToken) -> Result<(), InputErrorKind> {
        match token {
            _ if self.has_ended => {}
            DumpToken::PlatformList(count) => self.declared_platform_count = count,
            DumpToken::End => self.has_ended = true,
            DumpToken::DeviceList(count) => self.begin_device_list(count),
            DumpToken::Property(definition, text, syntax) => {
                if let Some(value) = value::parse_value(definition, &text)
                    && let Some(owner) = self.select_property_map(definition, syntax)
                {
                    owner.entry(&definition.name).or_insert(value);
                }
            }
        }
        let counts = [
            self.devices.len(),
            self.platforms.len(),
            self.device_lists.len(),
        ];
        if counts.iter().any(|count| *count > MAX_DEVICE_COUNT) {
            return Err(InputErrorKind::TooManyDevices(MAX_DEVICE_COUNT));
        }
        Ok(())
    }

    /// The text format repeats a platform's name before its devices. JSON is matched by position.
    fn begin_device_list(&mut self, declared_count: Option<usize>) {
        let get_name = |platform: &PropertyMap| platform.get("CL_PLATFORM_NAME").cloned();
        let repeated_name = match self.platforms.last() {
            Some(last) if self.is_platform_open && last.len() == 1 => Some(get_name(last)),
            _ => None,
        };
        let platform_index = (0..self.platforms.len()).find(|&index| {
            self.device_lists
                .iter()
                .all(|list| list.platform_index != Some(index))
                && repeated_name
                    .as_ref()
                    .is_none_or(|name| *name == get_name(&self.platforms[index]))
        });
        self.device_lists.push(DeviceList {
            platform_index,
            declared_count,
        });
        self.is_platform_open = false;
    }

    /// Returns the platform or the device that the property `definition` belongs to. A repeated
    /// property starts a new one.
    fn select_property_map(
        &mut self,
        definition: &PropertyDefinition,
        syntax: LineSyntax,
    ) -> Option<&mut PropertyMap> {
        if definition.is_platform() {
            if !self.is_platform_open
                || self
                    .platforms
                    .last()
                    .is_none_or(|last| last.contains_key(&definition.name))
            {
                self.platforms.push(PropertyMap::new());
            }
            self.is_platform_open = true;
            return self.platforms.last_mut();
        }
        // A program's own listing may start each device with any property.
        let first_name = self
            .devices
            .first()
            .and_then(|device| device.properties.keys().next());
        let may_start_device = ["CL_DEVICE_NAME", "CL_DEVICE_TYPE"]
            .contains(&definition.name.as_str())
            || (syntax == LineSyntax::Constant
                && first_name.is_none_or(|name| *name == definition.name));
        if may_start_device && (self.device_lists.is_empty() || self.is_platform_open) {
            self.begin_device_list(None);
        }
        let list_index = self.device_lists.len().checked_sub(1)?;
        let current_device = self
            .devices
            .last()
            .filter(|device| device.list_index == list_index);
        if current_device.is_none_or(|device| {
            may_start_device && device.properties.contains_key(&definition.name)
        }) {
            // A device beyond the declared count comes from the text around the dump.
            let is_list_full = self.device_lists[list_index]
                .declared_count
                .is_some_and(|count| self.count_devices(list_index) >= count);
            if !may_start_device || is_list_full {
                return None;
            }
            self.devices.push(ParsedDevice {
                list_index,
                properties: PropertyMap::new(),
            });
        }
        self.devices.last_mut().map(|device| &mut device.properties)
    }

    /// If any device has several properties, one with only a name or a type comes from prose.
    fn remove_spurious_devices(&mut self) {
        let has_details = |device: &ParsedDevice| device.properties.len() > 1;
        if self.devices.iter().any(has_details) {
            self.devices.retain(has_details);
        }
    }

    /// False for a sentence that merely begins with "Device name".
    fn has_valid_device(&self) -> bool {
        self.devices
            .iter()
            .any(|device| device.properties.len() > 1 || !self.platforms.is_empty())
    }

    fn count_devices(&self, list_index: usize) -> usize {
        self.devices
            .iter()
            .filter(|device| device.list_index == list_index)
            .count()
    }

    /// Whether the dump lists every device of the machine.
    fn is_complete(&self) -> bool {
        let has_all_platforms = match self.declared_platform_count {
            Some(count) => count == self.device_lists.len(),
            None => self.has_ended && !self.device_lists.is_empty(),
        };
        let is_list_complete = |(index, list): (usize, &DeviceList)| match list.declared_count {
            Some(count) => count == self.count_devices(index),
            None => self.has_ended,
        };
        has_all_platforms && self.device_lists.iter().enumerate().all(is_list_complete)
    }

    fn into_record(self) -> Record {
        let is_partial = !self.is_complete();
        let mut property_maps = Vec::new();
        for device in self.devices {
            let mut properties = device.properties;
            if let Some(index) = self.device_lists[device.list_index].platform_index {
                properties.extend(self.platforms[index].clone());
            }
            // clinfo also runs queries that a device's version and extensions do not support.
            let support = QuerySupport::new(&properties);
            properties.retain(|name, _| {
                PROPERTY_DEFINITIONS
                    .get(name)
                    .is_some_and(|definition| support.is_supported(definition) != Some(false))
            });
            property_maps.push(properties);
        }
        Record {
            kind: RecordKind::Clinfo,
            devices: stored_device::create_devices(property_maps),
            is_partial,
            ..Record::default()
        }
    }
}
