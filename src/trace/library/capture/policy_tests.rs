use super::*;

const MIB: u64 = 1 << 20;

/// Runs launches through a policy, as the library does.
#[derive(Default)]
struct Simulation {
    policy: CapturePolicy,
    shape_times: ShapeTimes,
    capture_count: usize,
}

#[derive(Default)]
struct ShapeTimes(BTreeMap<ShapeKey, u64>);

impl LaunchTimes for ShapeTimes {
    fn get_kernel_time(&self, series_id: u32) -> u64 {
        let shapes = self.0.iter().filter(|(key, _)| key.0 == series_id);
        shapes.map(|(_, time)| time).sum()
    }

    fn get_shape_time(&self, shape_id: u32) -> u64 {
        let shapes = self.0.iter().filter(|(key, _)| key.1 == shape_id);
        shapes.map(|(_, time)| time).sum()
    }
}

impl Simulation {
    fn new(launch_number: u64) -> Self {
        let request = CaptureRequest {
            kernel_count: 2,
            launch_number,
            max_bytes: 4096 * MIB,
            ..CaptureRequest::default()
        };
        Self {
            policy: CapturePolicy::new(request),
            ..Self::default()
        }
    }

    /// The launch's duration and work-item count are proportional to its size.
    fn launch_kernel(&mut self, key: ShapeKey, size_bytes: u64, changed_bytes: u64) {
        let times = &self.shape_times;
        if let Some(launch_number) = self.policy.count_launch(key, "k", false)
            && self
                .policy
                .admit_launch(key, size_bytes, size_bytes, 0.0, times)
        {
            let candidate = Candidate {
                name: launch_number.to_string(),
                stored_bytes: size_bytes,
                changed_bytes,
                work_item_count: size_bytes,
                ..Candidate::default()
            };
            self.policy.add_candidate(key, candidate, times);
            self.capture_count += 1;
        }
        *self.shape_times.0.entry(key).or_default() += size_bytes;
    }

    fn list_launch_numbers(&self, series_id: u32) -> Vec<&str> {
        let candidates = self.policy.iter_candidates(series_id);
        candidates.map(|(_, found)| found.name.as_str()).collect()
    }
}

#[test]
fn later_launch_replaces_the_first_unless_it_changes_nothing() {
    let mut simulation = Simulation::new(0);
    for index in 0..1000 {
        simulation.launch_kernel((0, 0), MIB, MIB);
        simulation.launch_kernel((1, 1), MIB, if index < 2 { MIB } else { 0 });
    }
    assert_eq!(simulation.list_launch_numbers(0), ["256"]);
    assert_eq!(simulation.list_launch_numbers(1), ["2"]);
    assert_eq!(simulation.capture_count, 14);
}

#[test]
fn large_launch_is_captured_once_after_a_small_or_empty_warm_up() {
    let mut simulation = Simulation::new(0);
    simulation.launch_kernel((0, 0), MIB, MIB);
    simulation.launch_kernel((0, 1), 1024 * MIB, 0);
    for _ in 0..100 {
        simulation.launch_kernel((0, 1), 1024 * MIB, MIB);
    }
    assert_eq!(simulation.list_launch_numbers(0), ["1", "3"]);
    assert_eq!(simulation.capture_count, 3);
}

#[test]
fn requested_launch_is_counted_over_all_shapes() {
    let mut simulation = Simulation::new(7);
    for index in 0..20 {
        simulation.launch_kernel((0, index % 3), MIB, 0);
    }
    assert_eq!(simulation.list_launch_numbers(0), ["7"]);
    assert_eq!(simulation.capture_count, 1);
}

#[test]
fn keeps_the_hottest_shapes_and_evicts_only_colder_candidates() {
    let mut simulation = Simulation::new(0);
    for (shape_id, size) in (0..).zip([9, 1, 8, 2, 7, 3]) {
        simulation.launch_kernel((0, shape_id), size * MIB, 1);
    }
    assert_eq!(simulation.list_launch_numbers(0), ["1", "3", "5", "6"]);
    simulation.launch_kernel((1, 6), 5 * MIB, 1);
    let Simulation {
        policy,
        shape_times,
        ..
    } = &mut simulation;
    assert_eq!(policy.evict_candidates((1, 6), 4 * MIB, shape_times), []);
    let evicted = policy.evict_candidates((1, 6), 3 * MIB, shape_times);
    assert_eq!(
        Vec::from_iter(evicted.iter().map(|found| &found.name)),
        ["6"]
    );
}
