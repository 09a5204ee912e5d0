//! Where the good recording makes other calls: the program picks its code by the device.

use super::case::Case;
use super::edges::{self, Picture};
use super::outline::{Launch, Outline};
use super::results;
use crate::Finding;
use crate::show::Element;

pub fn finding(case: &Case, calls_differ: Finding) -> Finding {
    let theirs = Outline::of(&case.right);
    let is_ours = |launch: &&Launch| theirs.launches.iter().all(|other| other.kernel.name != launch.kernel.name);
    let Some(launch) = case.outline.launches.iter().find(is_ours) else { return calls_differ };
    let finding =
        launch.finding("other-code-path", "likely", "is launched in this run only: the good run uses other kernels");
    let results = calls_differ.details.into_iter().filter(|line| line.contains("results"));
    let mut finding = results.map(|line| line.replacen("then ", "", 1)).fold(finding, Finding::detail);
    let Some(border) = first_result(case, launch).and_then(|picture| edges::border(&picture)) else {
        return finding.hint("the program picks its kernels by device; compare this one with those that it stands for");
    };
    finding.message = format!(
        "kernel `{}` is launched in this run only, and its handling of the border is the likely cause: \
         the results differ from the good run's only {border}",
        launch.kernel.name
    );
    finding.details.extend(edges::code_for(case, launch, &border));
    finding.hint("the program picks its kernels by device; compare this one's border with that of those it stands for")
}

/// The first result of the launch, beside its twin in the good run. Programs that take two ways to one
/// end make the same reads last.
fn first_result(case: &Case, launch: &Launch) -> Option<Picture> {
    let [ours, theirs] = [case.trace, &case.right].map(results::outputs);
    let pairs = ours.iter().rev().zip(theirs.iter().rev()).take_while(|(a, b)| a.1.size == b.1.size);
    let is_fed = |call: u64| case.outline.upstream(call).iter().any(|other| other.call == launch.call);
    let (ours, theirs) =
        pairs.filter(|(a, b)| a.1.hashes != b.1.hashes).take(16).filter(|(a, _)| is_fed(a.0.call)).last()?;
    let mut pointers = launch.kernel.info.parameters.iter().filter(|parameter| parameter.type_name.ends_with('*'));
    let output = pointers.find(|parameter| !parameter.declaration().contains("const"));
    let element = output.and_then(Element::of_parameter).unwrap_or(Element::BYTE);
    Picture::of_buffer([(&case.right, &theirs.1), (case.trace, &ours.1)], element, launch)
}
