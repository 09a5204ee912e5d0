//! A kernel that asks about its device may differ by right. An experiment tells whether its results do depend
//! on the answer.

use cltrace_proto::schema::Settings;
use cltrace_proto::{Device, text};

use super::case::Case;
use super::disagreement::Disagreement;
use super::witnesses;
use crate::source::{functions, words};
use crate::trace::outline::{Launch, Source};
use crate::{Finding, Result, Runner, SourceLine};

const VERSION_MACROS: [&str; 2] = ["__OPENCL_VERSION__", "__OPENCL_C_VERSION__"];

/// The sub-group functions for sub-groups of one work-item, a size that the specification allows.
const SUB_GROUPS_OF_ONE: [(&str, &str); 20] = [
    ("get_sub_group_size", "() 1u"),
    ("get_max_sub_group_size", "() 1u"),
    ("get_sub_group_local_id", "() 0u"),
    ("get_sub_group_id", "() ((uint)cltrace_local_id)"),
    ("get_num_sub_groups", "() ((uint)cltrace_group_size)"),
    ("get_enqueued_num_sub_groups", "() ((uint)cltrace_group_size)"),
    ("sub_group_barrier", "(...) ((void)0)"),
    ("sub_group_all", "(x) ((x) != 0)"),
    ("sub_group_any", "(x) ((x) != 0)"),
    ("sub_group_broadcast", "(x, id) (x)"),
    ("sub_group_shuffle", "(x, id) (x)"),
    ("sub_group_reduce_add", "(x) (x)"),
    ("sub_group_reduce_min", "(x) (x)"),
    ("sub_group_reduce_max", "(x) (x)"),
    ("sub_group_scan_inclusive_add", "(x) (x)"),
    ("sub_group_scan_inclusive_min", "(x) (x)"),
    ("sub_group_scan_inclusive_max", "(x) (x)"),
    ("sub_group_scan_exclusive_add", "(x) ((x) - (x))"),
    (
        "cltrace_local_id",
        " ((get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0))",
    ),
    ("cltrace_group_size", " (get_local_size(0) * get_local_size(1) * get_local_size(2))"),
];

/// A finding where the first kernel that differs uses something that depends on the device, unless a run shows
/// that this is not why.
pub fn find(case: &Case, disagreement: &Disagreement, launch: &Launch) -> Result<Option<Finding>> {
    let Some(source) = case.outline.sources.get(&launch.kernel.program) else { return Ok(None) };
    let devices = [case.device, disagreement.other];
    let uses = case.uses(launch, &devices)?;
    let finding = |word: &str, confidence| {
        let message = format!("is the first that differs, and uses {word}, which depends on the device");
        let finding = launch.finding("device-dependent-code", confidence, message);
        let hint = "assume no sub-group size, OpenCL version or precision of filtering";
        Finding {
            source: uses.line(|name| name == word).or_else(|| written_line(source, launch, word)),
            ..finding.hint(hint)
        }
    };

    if let Some(word) = words::matching(&source.text(), |word| VERSION_MACROS.contains(&word)).first() {
        case.lab.begin("the same OpenCL version in the macros", &devices);
        let settings = defining(case, VERSION_MACROS.map(|name| (name, " 120")));
        let agree = case.agree_on(case.trace, devices, &settings)?;
        case.lab.end(witnesses::describe(agree));
        if agree == Some(true) {
            let evidence = format!("{} agree when the macro has one value on both", case.lab.names(&devices));
            return Ok(Some(finding(word, "certain").detail(evidence)));
        }
    }
    let used = uses.names(|name| name.contains("sub_group"));
    if let Some(word) = used.first()
        && !is_independent_of_sub_groups(case, disagreement.other, &used)?
    {
        return Ok(Some(finding(word, "possible")));
    }
    // The specification leaves the precision of linear filtering open.
    if uses.has(|name| name == "CLK_FILTER_LINEAR") {
        return Ok(Some(finding("CLK_FILTER_LINEAR", "possible")));
    }
    Ok(None)
}

/// The first line of the kernel that has this macro, whichever `#if` it is under.
fn written_line(source: &Source, launch: &Launch, word: &str) -> Option<SourceLine> {
    let file = source.files.first()?;
    let kernel = functions(file).into_iter().find(|function| function.name == launch.kernel.name)?;
    let (offset, _) =
        words::tokens(file).into_iter().find(|(at, token)| *token == word && kernel.range.contains(at))?;
    let line = file[..offset].matches('\n').count();
    let text = text::line(file.split('\n').nth(line)?.as_bytes());
    Some(SourceLine { program: launch.kernel.program.0, file: None, line: line + 1, text })
}

/// Whether a witness that has sub-groups gives the same results with sub-groups of one work-item.
fn is_independent_of_sub_groups(case: &Case, witness: usize, used: &[String]) -> Result<bool> {
    let can_replace = used.iter().all(|word| SUB_GROUPS_OF_ONE.iter().any(|(name, _)| name == word));
    if !can_replace || !has_sub_groups(&case.lab.devices()[witness]) {
        return Ok(false);
    }
    case.lab.begin("sub-groups of one work-item", &[witness]);
    let plain = witnesses::replay(case, witness, case.baseline())?;
    let narrow = witnesses::replay(case, witness, defining(case, SUB_GROUPS_OF_ONE))?;
    if !case.passes(&narrow) {
        case.lab.end("it does not run");
        return Ok(false);
    }
    let is_same = witnesses::agree(&plain, &narrow);
    case.lab.end(if is_same { "same results" } else { "results change" });
    Ok(is_same)
}

fn has_sub_groups(device: &Device) -> bool {
    ["cl_khr_subgroups", "cl_intel_subgroups"].iter().any(|name| device.has_extension(name)) && !device.is_oclgrind()
}

/// The baseline with these macros.
fn defining<const N: usize>(case: &Case, macros: [(&str, &str); N]) -> Settings {
    let source_prefix = macros.map(|(name, rest)| format!("#undef {name}\n#define {name}{rest}\n")).concat();
    Settings { source_prefix, ..case.baseline() }
}
