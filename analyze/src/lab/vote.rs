//! Decides whether the devices that give one result outvote those that give another.

use cltrace_proto::Device;

/// The two groups of devices in a vote. Within a group, all give the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    First,
    Second,
}

/// The group that is outvoted: it has only one driver, and the other has several.
pub fn outvoted(devices: &[Device], first: &[usize], second: &[usize]) -> Option<Group> {
    match (votes(devices, first), votes(devices, second)) {
        (1, 2..) => Some(Group::First),
        (2.., 1) => Some(Group::Second),
        _ => None,
    }
}

/// Versions of one driver, and its devices, share their faults, and so have one vote together.
pub fn votes(devices: &[Device], group: &[usize]) -> usize {
    let mut platforms: Vec<_> = group.iter().map(|&device| devices[device].text("CL_PLATFORM_NAME")).collect();
    platforms.sort_unstable();
    platforms.dedup();
    platforms.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::scripted::device;

    fn vote(first: &[&str], second: &[&str]) -> Option<Group> {
        let devices: Vec<_> = first.iter().chain(second).map(|platform| device(platform)).collect();
        let indexes: Vec<_> = (0..devices.len()).collect();
        let (first, second) = indexes.split_at(first.len());
        outvoted(&devices, first, second)
    }

    #[test]
    fn two_drivers_outvote_one() {
        assert_eq!(vote(&["pocl"], &["intel", "rusticl"]), Some(Group::First));
        assert_eq!(vote(&["intel", "rusticl"], &["pocl"]), Some(Group::Second));
        assert_eq!(vote(&["intel"], &["pocl"]), None);
        assert_eq!(vote(&["intel", "pocl"], &["rusticl", "nvidia", "amd"]), None);
    }

    #[test]
    fn versions_of_one_driver_vote_once() {
        assert_eq!(vote(&["intel"], &["pocl", "pocl", "pocl"]), None);
        assert_eq!(vote(&["intel", "rusticl"], &["pocl", "pocl", "pocl"]), Some(Group::Second));
    }

    #[test]
    fn a_version_that_is_right_votes_against_one_that_is_wrong() {
        assert_eq!(vote(&["pocl"], &["pocl", "intel"]), Some(Group::First));
        assert_eq!(vote(&["pocl"], &["pocl"]), None);
    }
}
