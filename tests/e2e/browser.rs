//! Drives Chromium through its DevTools protocol, over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;

/// Only a page that never gets there should run into it.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    last_id: u64,
    session: Json,
}

/// The options that keep Chromium to this desk, and off the network.
pub fn options(desk: &Desk) -> Vec<String> {
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --no-proxy-server";
    let mut options: Vec<String> = flags.split(' ').map(String::from).collect();
    options.push(format!("--user-data-dir={}", desk.path("profile").display()));
    // Chromium refuses to start its sandbox as root.
    if desk.path("").metadata().unwrap().uid() == 0 {
        options.push("--no-sandbox".into());
    }
    options
}

impl Browser {
    pub fn open(desk: &Desk, address: &str) -> Self {
        // Chromium reads commands from descriptor 3, and answers on 4.
        let script = r#"exec chromium --remote-debugging-pipe --window-size=1400,1000 "$@" 3<&0 4>&1 >/dev/null 2>&1"#;
        let mut command = desk.command("all", "sh");
        command.args(["-c", script, "sh"]).args(options(desk));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, answers, last_id: 0, session: Json::Null };
        let target = browser.send("Target.createTarget", json!({ "url": address }))["targetId"].take();
        let mut attached = browser.send("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        browser.session = attached["sessionId"].take();
        browser
    }

    fn send(&mut self, method: &str, parameters: Json) -> Json {
        self.last_id += 1;
        let mut command = json!({ "id": self.last_id, "method": method, "params": parameters });
        if !self.session.is_null() {
            command["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_mut().unwrap(), "{command}\0").unwrap();
        loop {
            let mut message = Vec::new();
            self.answers.read_until(0, &mut message).unwrap();
            assert!(message.pop().is_some(), "Chromium has ended");
            let mut message: Json = serde_json::from_slice(&message).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
        }
    }

    pub fn evaluate(&mut self, script: &str) -> Json {
        self.send("Runtime.evaluate", json!({ "expression": script, "returnByValue": true }))["result"]["value"].take()
    }

    /// Waits until the script gives something other than null, false or an error.
    #[track_caller]
    pub fn wait_until(&mut self, script: &str) -> Json {
        let start = Instant::now();
        loop {
            let value = self.evaluate(script);
            if !value.is_null() && value != false {
                return value;
            }
            assert!(start.elapsed() < PATIENCE, "never `{script}` in:\n{}", self.evaluate("document.body.innerText"));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits for an element that has this text, and returns a script that names it.
    #[track_caller]
    pub fn sees(&mut self, selector: &str, text: &str) -> String {
        let (selector, text) = (json!(selector), json!(text));
        let element =
            format!("[...document.querySelectorAll({selector})].find((one) => one.textContent.includes({text}))");
        self.wait_until(&format!("{element} !== undefined"));
        element
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        self.click_at(selector, text, [0.5, 0.5]);
    }

    /// With the mouse, at these shares of the element's width and height. A part of the page that loads may move the
    /// element from under the mouse. Such a click is kept from the page, and made again.
    #[track_caller]
    pub fn click_at(&mut self, selector: &str, text: &str, [across, down]: [f64; 2]) {
        const TRIES: usize = 10;
        for _ in 0..TRIES {
            let element = self.sees(selector, text);
            let mut event = self.wait_until(&format!(
                "{{ const one = {element};
                    window.wasHit = false;
                    const judge = (click) => {{
                      window.wasHit = one.contains(click.target);
                      if (!window.wasHit) {{ click.preventDefault(); click.stopPropagation(); }}
                    }};
                    window.watch?.abort();
                    window.watch = new AbortController();
                    window.addEventListener('click', judge, {{ capture: true, once: true, signal: window.watch.signal }});
                    one.scrollIntoView({{ block: 'center' }});
                    const box = one.getBoundingClientRect();
                    ({{ x: box.left + {across} * box.width, y: box.top + {down} * box.height, button: 'left', clickCount: 1 }}) }}"
            ));
            for kind in ["mousePressed", "mouseReleased"] {
                event["type"] = kind.into();
                self.send("Input.dispatchMouseEvent", event.clone());
            }
            // A link to another document takes the mark with it.
            if self.evaluate("window.wasHit !== false") == true {
                return;
            }
        }
        panic!("the mouse never hit `{selector}` with {text:?}");
    }

    pub fn types(&mut self, text: &str) {
        for key in text.chars() {
            self.send("Input.dispatchKeyEvent", json!({ "type": "keyDown", "key": key, "text": key }));
        }
    }

    /// A key with a name, such as `Enter`.
    pub fn presses(&mut self, key: &str) {
        self.send("Input.dispatchKeyEvent", json!({ "type": "keyDown", "key": key }));
    }

    /// Goes to a place of the viewer.
    pub fn goes_to(&mut self, place: &str) {
        self.evaluate(&format!("location.hash = {}", json!(place)));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends when its pipe does.
        drop(self.process.stdin.take());
        self.process.wait().ok();
    }
}
