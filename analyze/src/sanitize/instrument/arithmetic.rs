//! Checks the operations that the specification defines only for some operands.
//!
//! Where it leaves only the result open, that result is poisoned: it is a fault once it is used.

use super::Writer;
use super::value::{Companion, Value, computed, join, lane_bits};
use crate::sanitize::sites::{Operation, Role};
use crate::source::element::{Element, Scalar};
use crate::source::tree::{Expression, Span, Type, of_binary};

/// A scalar or vector in a variable of its own.
pub struct Operand {
    pub name: String,
    pub lanes: usize,
}

impl Operand {
    /// A scalar stands for all lanes.
    fn lane(&self, lane: usize) -> String {
        if self.lanes == 1 { self.name.clone() } else { format!("{}.s{lane:x}", self.name) }
    }
}

/// A test that an operation makes of each lane of its operands.
pub struct Test<'a> {
    pub span: &'a Span,
    pub operation: Operation,
    /// The first two are reported, as this type.
    pub operands: &'a [Operand],
    pub scalar: Scalar,
    /// Gets one lane of each operand, and gives the condition under which the result is open.
    pub is_open: &'a dyn Fn(&[String]) -> String,
}

/// Gives the code that tests one lane, from the code of that lane of each operand.
type LaneTest<'t> = &'t dyn Fn(&[String]) -> String;

impl Writer<'_> {
    /// The statement that makes the test, and the poison that it gives.
    pub fn test_lanes(&mut self, test: &Test) -> (String, String) {
        let lanes = test.operands.iter().map(|operand| operand.lanes).max().unwrap_or(1);
        let site = self.site(test.span, Role::Operation(test.operation), Some(test.scalar));
        let poison = self.temporary();
        let mut open_lanes = Vec::new();
        let mut reported = [String::from("0"), String::from("0")];
        for lane in (0..lanes).rev() {
            let values: Vec<_> = test.operands.iter().map(|operand| operand.lane(lane)).collect();
            open_lanes.push(format!(
                "({} ? {}u : 0u)",
                (test.is_open)(&values),
                if lanes == 1 { lane_bits(1) } else { 1 << lane }
            ));
            for (reported, value) in reported.iter_mut().zip(&values) {
                let own = test.scalar.code_for_bits(value);
                *reported =
                    if lane + 1 == lanes { own } else { format!("{poison} & {} ? {own} : {reported}", 1 << lane) };
            }
        }
        let [first, second] = reported;
        let open_lanes = open_lanes.join(" | ");
        (
            format!(
                "{poison} = {open_lanes}; if ({poison}) {poison} = clt_open(clt_c, {poison}, {site}, {first}, {second});"
            ),
            poison,
        )
    }

    /// Puts a value into a variable. Returns the declaration too.
    pub fn operand(&mut self, code: &str, of: &Type) -> (String, Operand) {
        let name = self.new_name();
        (format!("__auto_type {name} = {code}; "), Operand { name, lanes: of.lanes() })
    }

    /// `left operator right`, with its type.
    pub fn binary(
        &mut self,
        whole: &Expression,
        operator: &str,
        left: (Value, &Type),
        right: &Expression,
    ) -> (Value, Type) {
        let (left, left_type) = left;
        let of = of_binary(operator, left_type, &right.of.base, 8);
        let right_value = self.value(right);
        if of.pointee().is_some() {
            return (self.pointer_arithmetic(whole, operator, [left, right_value], left_type.pointee().is_some()), of);
        }
        let mut poison = match operator {
            // Masks are how a kernel drops the bits that it has not set.
            "&" if !self.program.request.is_strict => None,
            _ => computed([left.poison.clone(), right_value.poison.clone()]),
        };
        let are_numbers = left_type.is_arithmetic() && right.of.base.is_arithmetic();
        let integer = if are_numbers { of.element().filter(|element| !element.scalar.is_float()) } else { None };
        let code = match (operator, integer) {
            ("+" | "-" | "*", Some(Element { scalar: scalar @ (Scalar::Int | Scalar::Long), lanes: 1 })) => {
                let site = self.site(&whole.span, Role::Operation(Operation::SignedOverflow), Some(scalar));
                let name = match operator {
                    "+" => "sum",
                    "-" => "difference",
                    _ => "product",
                };
                let operands = poison.as_deref().unwrap_or("0");
                format!("clt_{name}_{}(clt_c, {}, {}, {site}, {operands})", scalar.name(), left.code, right_value.code)
            }
            ("/" | "%", Some(element)) if !right.is_constant => {
                let (first, dividend) = self.operand(&left.code, left_type);
                let (second, divisor) = self.operand(&right_value.code, &right.of.base);
                let quotient = format!("{} {operator} {}", dividend.name, divisor.name);
                let divisor_lanes: Vec<_> = (0..divisor.lanes).map(|lane| divisor.lane(lane)).collect();
                let (mut test, open) = self.test_division(&whole.span, element.scalar, [dividend, divisor]);
                // Some processors would trap.
                for (lane, divisor) in divisor_lanes.iter().enumerate() {
                    let bits = if divisor_lanes.len() == 1 { lane_bits(1) } else { 1 << lane };
                    test += &format!(" if ({open} & {bits}) {divisor} = 1;");
                }
                poison = join([poison, Some(open)]);
                format!("({{ {first}{second}{test} {quotient}; }})")
            }
            _ => format!("({} {operator} {})", left.code, right_value.code),
        };
        (Value::with_poison(code, poison), of)
    }

    /// The operand of `++`, `--` or a negation, which overflows if it is the `MIN` or `MAX` of a signed type.
    pub fn short_of_limit(&mut self, value: Value, whole: &Expression, of: &Type, limit: &str) -> Value {
        let Some(Element { scalar: scalar @ (Scalar::Int | Scalar::Long), lanes: 1 }) = of.element() else {
            return value;
        };
        let site = self.site(&whole.span, Role::Operation(Operation::OverflowAtLimit), Some(scalar));
        let (declaration, Operand { name, .. }) = self.operand(&value.code, of);
        let is_at_limit = format!("{name} == {}_{limit}", scalar.name().to_uppercase());
        let is_defined = format!("!({} & CLT_LANES)", value.companion(Companion::Poison));
        let test = format!("if ({is_at_limit} && {is_defined}) clt_require(clt_c, 0, {site}, {name}, 0);");
        Value { code: format!("({{ {declaration}{test} {name}; }})"), ..value }
    }

    fn test_division(&mut self, span: &Span, scalar: Scalar, operands: [Operand; 2]) -> (String, String) {
        let is_open = |lane: &[String]| {
            let overflows = format!("({} == -1 && {} == {}_MIN)", lane[1], lane[0], scalar.name().to_uppercase());
            let can_overflow = matches!(scalar, Scalar::Int | Scalar::Long);
            format!("({} == 0 || {})", lane[1], if can_overflow { &overflows } else { "0" })
        };
        self.test_lanes(&Test { span, operation: Operation::Division, operands: &operands, scalar, is_open: &is_open })
    }

    fn pointer_arithmetic(
        &mut self,
        whole: &Expression,
        operator: &str,
        sides: [Value; 2],
        pointer_is_left: bool,
    ) -> Value {
        let [left, right] = sides;
        let (pointer, offset) = if pointer_is_left { (left, right) } else { (right, left) };
        let offset = self.use_value(offset, whole, "in an address");
        Value { code: format!("({} {operator} {offset})", pointer.code), ..pointer }
    }

    /// The value as it is about to be converted. `rounding` is the function that the conversion applies first.
    pub fn conversion(&mut self, value: Value, span: &Span, from: &Type, to: &Type, rounding: &str) -> Value {
        let (Some(source), Some(target)) = (from.element(), to.element()) else { return value };
        if !matches!(source.scalar, Scalar::Float | Scalar::Double) || target.scalar.is_float() {
            return value;
        }
        let (declaration, operand) = self.operand(&value.code, from);
        let name = operand.name.clone();
        // Powers of two are exact in any float.
        let suffix = if source.scalar == Scalar::Float { "f" } else { "" };
        let magnitude = 8 * target.scalar.size() - usize::from(target.scalar.is_signed());
        let limit = format!("0x1p{magnitude}{suffix}");
        let least = if target.scalar.is_signed() { format!("-{limit}") } else { "0".into() };
        let is_open = |lane: &[String]| match rounding {
            "" => format!("!(({0} > {least} - 1 || {0} == {least}) && {0} < {limit})", lane[0]),
            _ => format!("!({rounding}({0}) >= {least} && {rounding}({0}) < {limit})", lane[0]),
        };
        let operation = Operation::Conversion(target.scalar);
        let (test, open) =
            self.test_lanes(&Test { span, operation, operands: &[operand], scalar: source.scalar, is_open: &is_open });
        let poison = join([computed([value.poison]), Some(open)]);
        Value::with_poison(format!("({{ {declaration}{test} {name}; }})"), poison)
    }

    /// The statement that tests the arguments of a built-in function, and its poison; `None` where all are defined.
    pub fn test_domain(&mut self, whole: &Expression, name: &str, operands: &[Operand]) -> Option<(String, String)> {
        let scalar = whole.of.base.element()?.scalar;
        let in_24_bits = |value: &String| {
            let offset = if scalar.is_signed() { 1 << 23 } else { 0 };
            format!("(uint){value} + {offset}u < 0x1000000u")
        };
        let (operation, first, is_open): (_, usize, LaneTest) = match (name, operands.len()) {
            ("mul24", 2) | ("mad24", 3) => {
                (Operation::Product24, 0, &|lane| format!("!({} && {})", in_24_bits(&lane[0]), in_24_bits(&lane[1])))
            }
            ("clamp", 3) => (Operation::Domain("its lower limit is above its upper one"), 1, &|lane| {
                format!("{} > {}", lane[0], lane[1])
            }),
            ("smoothstep", 3) => (Operation::Domain("its first edge is not below its second"), 0, &|lane| {
                format!("!({} < {})", lane[0], lane[1])
            }),
            ("half_sin" | "half_cos" | "half_tan", 1) => {
                (Operation::Domain("its argument lies beyond 65536"), 0, &|lane| format!("fabs({}) > 65536", lane[0]))
            }
            ("min" | "max", 2) if scalar.is_float() => (Operation::Domain("an argument is NaN"), 0, &|lane| {
                format!("({0} != {0} || {1} != {1})", lane[0], lane[1])
            }),
            ("mix", 3) => {
                let operation = Operation::LenientDomain("its weight lies outside 0 to 1");
                (operation, 2, &|lane| format!("({0} < 0 || {0} > 1)", lane[0]))
            }
            _ => return None,
        };
        Some(self.test_lanes(&Test { span: &whole.span, operation, operands: &operands[first..], scalar, is_open }))
    }

    /// The same for a function that takes the value of another work-item of the sub-group.
    pub fn test_sub_group_index(&mut self, whole: &Expression, name: &str, index: &Operand) -> (String, String) {
        let size = Operand { name: "get_sub_group_size()".into(), lanes: 1 };
        let operands = [Operand { name: index.name.clone(), lanes: 1 }, size];
        let operation = Operation::Domain("its index is not below the size of the sub-group");
        let is_open = |lane: &[String]| format!("(uint){} >= {}", lane[0], lane[1]);
        let test = Test { span: &whole.span, operation, operands: &operands, scalar: Scalar::Uint, is_open: &is_open };
        let (mut code, poison) = self.test_lanes(&test);
        if name == "sub_group_broadcast" {
            let rule = Operation::Domain("its index is not the same in the whole sub-group");
            let site = self.site(&whole.span, Role::Operation(rule), None);
            let least = self.temporary();
            code += &format!(" {least} = sub_group_reduce_min((uint){});", index.name);
            code += &format!(" clt_require(clt_c, (uint){0} == {least}, {site}, {0}, {least});", index.name);
        }
        (code, poison)
    }
}
