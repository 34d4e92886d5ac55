//! Removes recursion from a stack.

use std::collections::HashMap;

use super::FunctionId;

/// The longest cycle of calls that a backtrace abbreviates.
const MAX_CYCLE_LENGTH: usize = 48;
const MIN_REPEAT_COUNT: usize = 3;

/// Keeps each function once: a call to a function that is already on the stack returns to that
/// frame. `functions` and the result start at the outermost frame. `on_recursion` receives each
/// such function and its number of frames.
pub fn fold_recursion(
    functions: impl Iterator<Item = FunctionId>,
    mut on_recursion: impl FnMut(FunctionId, usize),
) -> Vec<FunctionId> {
    let mut folded: Vec<FunctionId> = Vec::new();
    // The latest index of each function in `folded`, and its number of frames.
    let mut occurrences: HashMap<FunctionId, (usize, usize)> = HashMap::new();
    for function in functions {
        let (index, frame_count) = occurrences.entry(function).or_insert((usize::MAX, 0));
        *frame_count += 1;
        if folded.get(*index) == Some(&function) {
            folded.truncate(*index + 1);
        } else {
            *index = folded.len();
            folded.push(function);
        }
    }
    for (function, (_, frame_count)) in occurrences {
        if frame_count > 1 {
            on_recursion(function, frame_count);
        }
    }
    folded
}

/// Consecutive frames that occur `repeat_count` times in a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameRun<T> {
    pub frames: Vec<T>,
    pub repeat_count: usize,
}

/// Splits `frames` into runs without loss. A frame outside any cycle is a run of its own.
pub fn compress_cycles<T: Copy + PartialEq>(mut frames: &[T]) -> Vec<FrameRun<T>> {
    let mut runs = Vec::new();
    while !frames.is_empty() {
        let count_repeats = |length: usize| {
            let chunks = frames.chunks_exact(length);
            chunks
                .take_while(|chunk| *chunk == &frames[..length])
                .count()
        };
        let (length, repeat_count) = (1..=MAX_CYCLE_LENGTH.min(frames.len()))
            .map(|length| (length, count_repeats(length)))
            .find(|(_, repeat_count)| *repeat_count >= MIN_REPEAT_COUNT)
            .unwrap_or((1, 1));
        runs.push(FrameRun {
            frames: frames[..length].to_vec(),
            repeat_count,
        });
        frames = &frames[length * repeat_count..];
    }
    runs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn folds_direct_and_mutual_recursion() {
        let mut depths = Vec::new();
        let stack = [0, 1, 1, 1, 2, 3, 2, 3, 2, 4];
        let folded = fold_recursion(stack.into_iter(), |id, depth| depths.push((id, depth)));
        depths.sort();
        assert_eq!(folded, [0, 1, 2, 4]);
        assert_eq!(depths, [(1, 3), (2, 3), (3, 2)]);
    }

    #[test]
    fn compresses_a_stack_overflow_to_one_cycle() {
        let frames = [vec![9], [1, 2, 3].repeat(5000), vec![0]].concat();
        let counts = compress_cycles(&frames)
            .into_iter()
            .map(|run| run.repeat_count);
        assert_eq!(Vec::from_iter(counts), [1, 5000, 1]);
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn preserves_outer_frames_and_the_frame_count(stack in prop::collection::vec(0..4u32, 1..40)) {
            let mut folded = fold_recursion(stack.iter().copied(), |_, _| {});
            prop_assert_eq!((folded.first(), folded.last()), (stack.first(), stack.last()));
            folded.sort();
            prop_assert!(folded.windows(2).all(|pair| pair[0] != pair[1]));
            let runs = compress_cycles(&stack);
            let expanded = runs.iter().flat_map(|run| run.frames.repeat(run.repeat_count));
            prop_assert_eq!(Vec::from_iter(expanded), stack);
        }
    }
}
