//! The results of a suite as JUnit XML, with a test suite for each device.

use std::io::{self, Write};

use anstream::adapter::strip_str;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{Test, Verdict, summary};

type Xml<'a> = Writer<&'a mut dyn Write>;

/// The element that a test case holds, if any.
fn element(verdict: Verdict) -> Option<&'static str> {
    match verdict {
        Verdict::Pass => None,
        Verdict::Fail | Verdict::UnexpectedPass | Verdict::Flaky => Some("failure"),
        Verdict::Incomplete => Some("error"),
        Verdict::KnownFailure | Verdict::KnownFlaky | Verdict::Skipped => Some("skipped"),
    }
}

pub fn write(out: &mut dyn Write, tests: &[Test]) -> io::Result<()> {
    let mut by_device: Vec<&Test> = tests.iter().collect();
    by_device.sort_by_key(|test| &test.device);
    let mut xml = Writer::new_with_indent(out, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attribute(("name", "cltrace")).write_inner_content(|xml| {
        by_device.chunk_by(|a, b| a.device == b.device).try_for_each(|tests| write_suite(xml, tests))
    })?;
    Ok(())
}

fn write_suite(xml: &mut Xml, tests: &[&Test]) -> io::Result<()> {
    let count = |name| tests.iter().filter(|test| element(test.verdict) == Some(name)).count().to_string();
    let device = cltrace_proto::text::line(tests[0].device.as_bytes());
    let attributes = [
        ("name", device.clone()),
        ("tests", tests.len().to_string()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
        ("time", format!("{:.3}", tests.iter().map(|test| test.seconds).sum::<f64>())),
    ];
    let suite =
        xml.create_element("testsuite").with_attributes(attributes.iter().map(|(name, value)| (*name, value.as_str())));
    suite.write_inner_content(|xml| tests.iter().try_for_each(|test| write_case(xml, &device, test)))?;
    Ok(())
}

fn write_case(xml: &mut Xml, device: &str, test: &Test) -> io::Result<()> {
    let time = format!("{:.3}", test.seconds);
    let case =
        xml.create_element("testcase").with_attributes([("classname", device), ("name", &test.trace), ("time", &time)]);
    let Some(name) = element(test.verdict) else { return case.write_empty().map(drop) };
    let message = format!("{}: {}", test.verdict.name(), summary::reason(test));
    let details = strip_str(&summary::details(test)).to_string();
    case.write_inner_content(|xml| {
        xml.create_element(name)
            .with_attribute(("message", message.as_str()))
            .write_text_content(BytesText::new(&details))
            .map(drop)
    })?;
    Ok(())
}
