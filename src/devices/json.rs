//! The JSON output of `clscope devices`.

use serde_json::{Value, json};

use super::{Device, DriverState, Inventory};

pub fn serialize_inventory(inventory: &Inventory) -> Value {
    let drivers: Value = inventory.drivers.iter().map(serialize_driver).collect();
    let devices: Value = inventory
        .list_selected_devices()
        .into_iter()
        .map(|device| serialize_device(inventory, device))
        .collect();
    json!({ "loader": serialize_loader(inventory), "drivers": drivers, "devices": devices })
}

fn serialize_loader(inventory: &Inventory) -> Value {
    match &inventory.loader {
        Some(Ok(loader)) => {
            let properties: Value = loader.properties.iter().cloned().collect();
            json!({
                "name": loader.format_name(),
                "library": loader.library_name,
                "properties": properties,
            })
        }
        Some(Err(error)) => json!({ "error": error }),
        None => Value::Null,
    }
}

fn serialize_driver(driver_state: &DriverState) -> Value {
    let platforms: Value = driver_state
        .listing
        .platforms
        .iter()
        .map(|platform| platform.properties.to_json())
        .collect();
    json!({
        "source": driver_state.driver.registration_source,
        "library": driver_state.get_library_path(),
        "label": driver_state.driver.label,
        "status": driver_state.status,
        "message": driver_state.status_message,
        "output": driver_state.driver_output,
        "platforms": platforms,
    })
}

fn serialize_device(inventory: &Inventory, device: &Device) -> Value {
    let mut object = json!({
        "id": device.id,
        "name": device.info.name(),
        "platform": device.info.platform_name(),
        "driver_version": device.info.driver_version(),
        "library": inventory.drivers[device.key.driver_index].get_library_path(),
        "type": device.info.capabilities.kind,
        "properties": device.info.properties.to_json(),
        "nonsense": device.info.properties.validation_errors_to_json(),
    });
    match inventory.sub_devices.get(&device.key) {
        Some(Ok(sub_devices)) => {
            let infos = sub_devices.device_infos.iter();
            object["sub_devices"] = infos.map(|info| info.properties.to_json()).collect();
        }
        Some(Err(failure)) => {
            object["sub_devices"] = json!([]);
            object["sub_devices_message"] = json!(failure.message);
        }
        None => {}
    }
    object
}
