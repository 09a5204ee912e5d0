//! Rules on coarse-grained SVM, which the host may touch only while it is mapped.

use cltrace_proto::state::State;
use cltrace_proto::{Api, Id, Param};

use super::report::{Rank, Report};
use super::subject::Subject;
use super::touch::Touch;
use crate::Finding;

const HINT: &str =
    "put clEnqueueSVMMap and clEnqueueSVMUnmap round the host's loads and stores: a device may work on a copy";

/// Loads leave no trace. But where a program fetches nothing after its last launch, they are its only way to a result.
#[derive(Default)]
pub struct UnfetchedResult(Option<Launch>);

struct Launch {
    call: u64,
    api: Api,
    kernel: String,
    written: Id,
}

pub fn is_coarse(state: &State, id: Id) -> bool {
    state.mem(id).is_some_and(|mem| mem.made_with == Api::clSVMAlloc && !mem.is_shared())
}

/// For a call that brings a store of the host's into `id`.
pub fn stored_without_map(subject: &Subject, id: Id, touches: &[Touch]) -> Finding {
    let object = subject.state.describe(id);
    let message = format!(
        "the host stored into coarse-grained SVM ({object}) without mapping it, before {} uses it",
        subject.actor()
    );
    let argument = touches.iter().filter(|touch| touch.access.root == id).find_map(|touch| touch.access.argument);
    Finding::new("svm-not-mapped", message).hint(HINT).at(subject.call, subject.state).of_argument(argument)
}

impl UnfetchedResult {
    pub fn call(&mut self, subject: &Subject, touches: &[Touch]) {
        let call = subject.call;
        let Some(kernel) = subject.kernel else {
            let is_map = !call.get(Param::flags).is_null() && call.api().is_command();
            if is_map || touches.iter().any(|touch| touch.access.reads) {
                self.0 = None;
            }
            return;
        };
        let mut written = touches.iter().filter(|touch| touch.access.writes);
        if !written.clone().all(|touch| is_coarse(subject.state, touch.access.object)) {
            self.0 = None;
        } else if call.succeeded()
            && let Some(touch) = written.find(|touch| touch.surely_writes)
        {
            let kernel = kernel.name.clone();
            self.0 = Some(Launch { call: call.number, api: call.api(), kernel, written: touch.access.object });
        }
    }

    pub fn finish(self, state: &State, ended_well: bool, report: &mut Report) {
        let Some(Launch { call, api, kernel, written }) = self.0 else { return };
        if !ended_well {
            return;
        }
        let message = format!(
            "kernel `{kernel}` writes coarse-grained SVM ({}), and nothing is mapped or read after it; \
             if the host looks at the result, it does so without a map",
            state.describe(written)
        );
        let finding = Finding::new("svm-not-mapped", message).hint(HINT).at_number(call, api);
        report.add(Rank::Note, Finding { kernel: Some(kernel), ..finding });
    }
}
