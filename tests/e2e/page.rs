//! The page of `diff --html`, as Chromium shows it.

use crate::browser;
use crate::diff::desk_with_scene;
use crate::harness::*;

/// The page after its script has run.
fn open_in_chromium(desk: &Desk, query: &str) -> String {
    let mut chromium = desk.command("all", "chromium");
    chromium.args(browser::options(desk)).arg("--dump-dom");
    Ran::of(chromium.arg(format!("file://{}{query}", desk.path("page.html").display()))).exits(0).stdout
}

fn page_of_biased_replay(scene: &str) -> (Desk, String) {
    let desk = desk_with_scene(scene);
    desk.cltrace("replay --build-options=-DBIAS=1 -o biased.cltrace").exits(1);
    desk.cltrace("diff app.cltrace biased.cltrace --html page.html").exits(1);
    let page = std::fs::read_to_string(desk.path("page.html")).unwrap();
    (desk, page)
}

#[test]
fn the_page_has_the_verdict_pictures_the_marked_line_and_a_search() {
    let (desk, _) = page_of_biased_replay("paint");
    let page = open_in_chromium(&desk, "?search=readimage");
    let place = |text: &str| page.find(text).unwrap_or_else(|| panic!("no {text:?} in:\n{page}"));
    assert!(place("783 of 1024 uchar4 values differ") < place("Oclgrind Simulator</td>"));
    assert!(page[place("<tr class=\"marked\">")..].lines().next().unwrap().contains("write_imageui"));
    assert_eq!(page.matches("src=\"data:image/png;base64,iVBOR").count(), 3);
    assert_eq!(page.matches(" src=").count(), 3, "the page must load nothing");
    let visible: Vec<_> =
        page.lines().filter(|line| line.starts_with("<tr id=\"call") && !line.contains(" hidden")).collect();
    assert!(matches!(visible[..], [row] if row.contains("clEnqueueReadImage")), "{visible:?}");
}

#[test]
fn of_a_long_trace_the_page_has_the_calls_around_the_finding() {
    let (_, page) = page_of_biased_replay("queries 30000");
    assert!(page.contains("calls left out") && page.contains("clEnqueueReadBuffer(queue1"));
    assert!(page.len() < 300_000, "{} bytes", page.len());
}

#[test]
fn text_from_a_trace_stays_text() {
    let desk = desk_with_scene("add");
    let program = build("tests/programs/diverge.c", &[]);
    let options = "OPTIONS=-DX=</script><img/src=x/onerror=document.title=1>`<b>`";
    desk.capture("oclgrind", "-o '<i>.cltrace'", "env", &[options, program.to_str().unwrap(), "add"]);
    desk.cltrace("diff '<i>.cltrace' app.cltrace --html page.html").exits(1);
    let page = open_in_chromium(&desk, "");
    assert!(page.contains("&lt;img/src=x") && page.contains("&lt;i&gt;.cltrace"), "{page}");
    assert!(!page.contains("<img") && page.matches("</script>").count() == 1);
}
