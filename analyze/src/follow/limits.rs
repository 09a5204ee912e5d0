//! What the specification allows an operation to give. The figures are those of "Relative Error as ULPs" in OpenCL C.

use super::sites::{Operation, Term};
use super::story::Value;
use crate::source::element::Scalar;
use crate::source::tree::builtins::{self, is_among, is_atomic};

type Reference = fn(&[f64]) -> f64;

/// Functions with their limits in ULP, and with a way to compute them.
const WITH_REFERENCE: [(&str, f64, Reference); 25] = [
    ("acos", 4.0, |x| x[0].acos()),
    ("acosh", 4.0, |x| x[0].acosh()),
    ("asin", 4.0, |x| x[0].asin()),
    ("asinh", 4.0, |x| x[0].asinh()),
    ("atan", 5.0, |x| x[0].atan()),
    ("atan2", 6.0, |x| x[0].atan2(x[1])),
    ("cbrt", 2.0, |x| x[0].cbrt()),
    ("cos", 4.0, |x| x[0].cos()),
    ("cosh", 4.0, |x| x[0].cosh()),
    ("exp", 3.0, |x| x[0].exp()),
    ("exp10", 3.0, |x| 10f64.powf(x[0])),
    ("exp2", 3.0, |x| x[0].exp2()),
    ("expm1", 3.0, |x| x[0].exp_m1()),
    ("hypot", 4.0, |x| x[0].hypot(x[1])),
    ("log", 3.0, |x| x[0].ln()),
    ("log10", 3.0, |x| x[0].log10()),
    ("log1p", 2.0, |x| x[0].ln_1p()),
    ("log2", 3.0, |x| x[0].log2()),
    ("pow", 16.0, |x| x[0].powf(x[1])),
    ("rsqrt", 2.0, |x| 1.0 / x[0].sqrt()),
    ("sin", 4.0, |x| x[0].sin()),
    ("sinh", 4.0, |x| x[0].sinh()),
    ("sqrt", 3.0, |x| x[0].sqrt()),
    ("tan", 5.0, |x| x[0].tan()),
    ("tanh", 5.0, |x| x[0].tanh()),
];

/// Further functions, by their limits. Only how far apart two results lie is judged of these.
const WITHOUT_REFERENCE: [(&str, f64); 6] = [
    ("ceil copysign fabs fdim floor fma fmod ldexp logb nextafter remainder rint round trunc", 0.0),
    ("degrees radians", 2.0),
    ("cospi sincos sinpi", 4.0),
    ("acospi asinpi atanh atanpi", 5.0),
    ("atan2pi tanpi", 6.0),
    ("erf erfc pown powr rootn tgamma", 16.0),
];

const OF_THE_WORK_GROUP: &str = "get_local_id get_local_size get_enqueued_local_size get_group_id get_num_groups \
    get_local_linear_id";

/// Whether the specification allows two results. Each has the reason.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Rounding(String),
    /// It leaves the result to the device.
    Open(String),
    Forbidden(String),
    Unknown(String),
}

/// What the launch leaves to its devices.
#[derive(Default)]
pub struct Rules {
    /// Why floats need not keep their limits.
    pub relaxed: Option<String>,
    pub lacks_doubles: bool,
    pub has_no_group_size: bool,
}

/// One lane of an operation.
struct Lane<'a> {
    operation: &'a Operation,
    operands: Vec<(Scalar, u64)>,
    scalar: Scalar,
}

/// What a float must be.
struct Expected {
    exact: f64,
    error: f64,
    /// It goes on from "both are".
    limit: String,
}

/// The distance between neighbouring floats of this size.
fn ulp(scalar: Scalar, value: f64) -> f64 {
    let (digits, least) = match scalar {
        Scalar::Half => (10, -14),
        Scalar::Float => (23, -126),
        _ => (52, -1022),
    };
    let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(least);
    2f64.powi(exponent) * 2f64.powi(-digits)
}

fn is_denormal(scalar: Scalar, value: f64) -> bool {
    scalar.is_float() && value != 0.0 && value.abs() < crate::diff::tolerance::limits(scalar).1
}

impl Rules {
    /// For two results that differ although their operands are the same.
    pub fn judge(&self, operation: &Operation, operands: &[Value], results: [Value; 2]) -> Verdict {
        let mut worst = Verdict::Unknown("its results are the same".into());
        let mut worst_rank = 0;
        for lane in results[0].differing_lanes(&results[1]) {
            let one = Lane::of(operation, operands, results[0], lane);
            let verdict = self.judge_lane(&one, results.map(|result| result.words[lane]));
            let rank = match verdict {
                Verdict::Rounding(_) => 1,
                Verdict::Open(_) => 2,
                Verdict::Unknown(_) => 3,
                Verdict::Forbidden(_) => 4,
            };
            if rank > worst_rank {
                (worst, worst_rank) = (verdict, rank);
            }
        }
        worst
    }

    /// Why one device's float is wrong for the operands that it had, if it is known to be.
    pub fn breach(&self, operation: &Operation, operands: &[Value], result: Value) -> Option<String> {
        (0..result.words.len()).find_map(|lane| {
            let one = Lane::of(operation, operands, result, lane);
            if self.float_freedom(&one, &[result.words[lane]]).is_some() {
                return None;
            }
            one.breach(result.words[lane])
        })
    }

    fn judge_lane(&self, lane: &Lane, results: [u64; 2]) -> Verdict {
        if let Some(reason) = self.freedom(lane) {
            return Verdict::Open(reason);
        }
        let has_floats = lane.scalar.is_float() || lane.operands.iter().any(|(scalar, _)| scalar.is_float());
        if has_floats && let Some(reason) = self.float_freedom(lane, &results) {
            return Verdict::Open(reason);
        }
        if lane.scalar.is_float() { lane.judge_floats(results) } else { lane.judge_integers() }
    }

    /// Why the result is open whatever its type.
    fn freedom(&self, lane: &Lane) -> Option<String> {
        let name = match lane.operation {
            Operation::Address => return Some("addresses differ from device to device".into()),
            Operation::Builtin(name) => name.as_str(),
            _ => return None,
        };
        Some(if builtins::without_precision(name) != name {
            format!("the precision and range of {name} are largely left to the device")
        } else if name.contains("sub_group") {
            "it depends on the size of sub-groups, which is left to the device".into()
        } else if is_atomic(name) {
            "it depends on the order of atomic operations, which is not fixed".into()
        } else if self.has_no_group_size && is_among(name, OF_THE_WORK_GROUP) {
            "the launch leaves the size of work-groups to the driver".into()
        } else if matches!(name, "mad" | "lgamma" | "lgamma_r") {
            format!("the precision of {name} is left to the device")
        } else {
            return None;
        })
    }

    fn float_freedom(&self, lane: &Lane, results: &[u64]) -> Option<String> {
        let mut numbers = lane.operands.clone();
        numbers.extend(results.iter().map(|&bits| (lane.scalar, bits)));
        if matches!(lane.operation, Operation::Read | Operation::Load) {
            return None;
        }
        if self.lacks_doubles && numbers.iter().any(|(scalar, _)| *scalar == Scalar::Double) {
            return Some("one device has no doubles, and takes the constants for floats".into());
        }
        let has_denormal = numbers.iter().any(|&(scalar, bits)| is_denormal(scalar, scalar.value(bits)))
            || lane.expected(false).is_some_and(|expected| is_denormal(lane.scalar, expected.exact));
        if has_denormal {
            return Some("a device may flush denormals to zero".into());
        }
        self.relaxed.clone()
    }
}

impl<'a> Lane<'a> {
    fn of(operation: &'a Operation, operands: &[Value], result: Value, lane: usize) -> Self {
        let operands = operands.iter().filter_map(|operand| operand.lane(lane)).collect();
        Self { operation, operands, scalar: result.scalars[lane] }
    }

    fn is_conversion(&self) -> bool {
        match self.operation {
            Operation::Builtin(name) => name.starts_with("convert_"),
            operation => *operation == Operation::Conversion,
        }
    }

    fn judge_integers(&self) -> Verdict {
        let fixed = Verdict::Forbidden("these operands have only one result".into());
        let open = |reason: &str| Verdict::Open(reason.into());
        let integers: Vec<i128> = self.operands.iter().map(|(scalar, bits)| scalar.integer(*bits)).collect();
        let bits = 8 * self.scalar.size() as u32;
        let least = if self.scalar.is_signed() { -(1i128 << (bits - 1)) } else { 0 };
        let range = least..least + (1i128 << bits);
        if let [(from, value)] = self.operands[..]
            && self.is_conversion()
        {
            let saturates = matches!(self.operation, Operation::Builtin(name) if name.contains("_sat"));
            let value = from.value(value);
            let fits = |rounded: f64| value.is_finite() && range.contains(&(rounded as i128));
            if from.is_float() && !saturates && !(fits(value.floor()) && fits(value.ceil())) {
                let to = self.scalar.name();
                return Verdict::Open(format!("converting a float that {to} cannot hold is left to the device"));
            }
            return fixed;
        }
        match (self.operation, &integers[..]) {
            (Operation::Operator("/" | "%"), [_, 0]) => open("a division by zero has no defined result"),
            (Operation::Operator("/" | "%"), [a, -1]) if *a == least => open("the quotient overflows"),
            (Operation::Operator(operator @ ("+" | "-" | "*")), [.., b]) if self.scalar.is_signed() => {
                let a = if integers.len() == 2 { integers[0] } else { 0 };
                let exact = match *operator {
                    "+" => a.checked_add(*b),
                    "-" => a.checked_sub(*b),
                    _ => a.checked_mul(*b),
                };
                if exact.is_some_and(|exact| range.contains(&exact)) {
                    fixed
                } else {
                    open("a signed number overflows")
                }
            }
            (Operation::Operator(_), _) => fixed,
            (Operation::Builtin(name), _) if name.ends_with("24") || name == "clamp" => {
                Verdict::Unknown(format!("{name} is defined only for some operands; `cltrace sanitize` checks them"))
            }
            (Operation::Builtin(name), _) if builtins::works_lane_by_lane(name) && name != "ilogb" => fixed,
            _ => self.unknown(),
        }
    }

    fn judge_floats(&self, results: [u64; 2]) -> Verdict {
        let values = results.map(|bits| self.scalar.value(bits));
        if let Some(breach) = results.iter().find_map(|&bits| self.breach(bits)) {
            return Verdict::Forbidden(breach);
        }
        if let Some(Expected { exact, error, limit }) = self.expected(false) {
            if values.iter().all(|value| (value - exact).abs() <= error) {
                return Verdict::Rounding(format!("both are {limit}"));
            }
            if values.iter().all(|value| value.is_finite()) {
                return Verdict::Unknown("a product of an earlier statement may have been fused into this sum".into());
            }
        }
        let Operation::Builtin(name) = self.operation else {
            let is_copy = self.is_conversion() && self.operands.len() == 1;
            return if is_copy {
                Verdict::Forbidden("this operand has only one result".into())
            } else {
                self.unknown()
            };
        };
        let apart = crate::diff::tolerance::ulps(self.scalar, results[0], results[1]);
        let are_finite = values.iter().all(|value| value.is_finite()) && self.scalar != Scalar::Half;
        match WITHOUT_REFERENCE.iter().find(|(names, _)| are_finite && is_among(name, names)) {
            Some((_, limit)) if apart as f64 <= 2.0 * limit => {
                Verdict::Rounding(format!("they are {apart} ULP apart, and {name} may be {limit} ULP off"))
            }
            // Across a power of two, one ULP of the exact result is two steps.
            Some((_, limit)) if apart as f64 > 4.0 * limit => {
                Verdict::Forbidden(format!("they are {apart} ULP apart, and {name} may be only {limit} ULP off"))
            }
            _ if name == "read_imagef" && apart <= 3 => {
                Verdict::Rounding("a channel may be 1.5 ULP off when it is read as a float".into())
            }
            _ => self.unknown(),
        }
    }

    fn unknown(&self) -> Verdict {
        Verdict::Unknown(match self.operation {
            Operation::Builtin(name) if name.starts_with("read_image") => {
                "what a read may give depends on its sampler and on the image's edges, which this does not judge".into()
            }
            Operation::Builtin(name) if name.starts_with("work_group_") => {
                "it depends on the operands of other work-items".into()
            }
            Operation::Read => "no assignment in the log gave it these values".into(),
            _ => "cltrace has no rule for this operation with these operands".into(),
        })
    }

    fn breach(&self, result: u64) -> Option<String> {
        let expected = self.expected(true)?;
        let value = self.scalar.value(result);
        // An infinity may be a product that overflowed before it was added.
        if !value.is_finite() || (value - expected.exact).abs() <= expected.error {
            return None;
        }
        Some(format!("{} is not {}, {:?}", self.scalar.format(result), expected.limit, expected.exact))
    }

    /// With `is_lenient`, the operands of a sum may be products that a compiler has not rounded.
    fn expected(&self, is_lenient: bool) -> Option<Expected> {
        if !matches!(self.scalar, Scalar::Float | Scalar::Double) {
            return None;
        }
        let as_result = |&(scalar, bits): &(Scalar, u64)| match self.scalar {
            Scalar::Float => f64::from(scalar.value(bits) as f32),
            _ => scalar.value(bits),
        };
        let operands: Vec<f64> = self.operands.iter().map(as_result).collect();
        // The reference is a double too, and may be as far off.
        let slack = if self.scalar == Scalar::Double { 2.0 } else { 0.01 };
        let within = |exact: f64, limit: f64| Expected {
            exact,
            error: (limit + slack) * ulp(self.scalar, exact),
            limit: format!("within {limit} ULP of the exact result"),
        };
        let expected = match (self.operation, &operands[..]) {
            (Operation::Sum(terms), _) => self.expected_sum(terms, &operands, is_lenient)?,
            (Operation::Operator("*"), [a, b]) => within(a * b, 0.5),
            (Operation::Operator("/"), [a, b]) => within(a / b, 2.5),
            (Operation::Builtin(name), _) => {
                let (_, limit, reference) = WITH_REFERENCE.iter().find(|(known, ..)| known == name)?;
                let count = if matches!(name.as_str(), "atan2" | "hypot" | "pow") { 2 } else { 1 };
                if operands.len() != count {
                    return None;
                }
                within(reference(&operands), *limit)
            }
            _ => return None,
        };
        if expected.exact.is_finite() && operands.iter().all(|x| x.is_finite()) { Some(expected) } else { None }
    }

    fn expected_sum(&self, terms: &[Term; 2], mut operands: &[f64], is_lenient: bool) -> Option<Expected> {
        let mut exact = 0.0;
        let mut error = 0.0;
        for term in terms {
            let product: f64 = operands.split_off(..term.factors)?.iter().product();
            if is_denormal(self.scalar, product) {
                return None;
            }
            exact += if term.is_negative { -product } else { product };
            if term.factors > 1 || is_lenient {
                error += ulp(self.scalar, product);
            }
        }
        let has_product = terms.iter().any(|term| term.factors > 1);
        let limit = if has_product {
            "what rounding makes of the exact result, with the product fused into the sum or not"
        } else {
            "the exact result rounded"
        };
        // A sum that is rounded twice may land on the other side of a power of two.
        error += ulp(self.scalar, exact) * if has_product || is_lenient { 2.0 } else { 0.5 };
        Some(Expected { exact, error, limit: limit.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(operation: Operation, operands: &[(Scalar, u64)], scalar: Scalar, results: [u64; 2]) -> Verdict {
        let operands: Vec<_> = operands
            .iter()
            .map(|(scalar, bits)| Value { scalars: std::slice::from_ref(scalar), words: std::slice::from_ref(bits) })
            .collect();
        let scalars = &[scalar];
        let results = results.each_ref().map(|bits| Value { scalars, words: std::slice::from_ref(bits) });
        Rules::default().judge(&operation, &operands, results)
    }

    fn float(value: f32) -> (Scalar, u64) {
        (Scalar::Float, value.to_bits().into())
    }

    fn builtin(name: &str) -> Operation {
        Operation::Builtin(name.into())
    }

    #[test]
    fn a_function_may_be_off_by_its_limit_and_no_more() {
        let exact = float(1.5f32.sin()).1;
        let off_by = |name, steps| judge(builtin(name), &[float(1.5)], Scalar::Float, [exact, exact + steps]);
        assert!(matches!(off_by("sin", 3), Verdict::Rounding(_)));
        assert!(matches!(off_by("sin", 6), Verdict::Forbidden(_)));
        assert!(matches!(off_by("native_sin", 6000), Verdict::Open(_)));
        assert!(matches!(off_by("erf", 30), Verdict::Rounding(_)));
        assert!(matches!(off_by("erf", 70), Verdict::Forbidden(_)));
        assert!(matches!(off_by("floor", 1), Verdict::Forbidden(_)));
    }

    #[test]
    fn a_product_may_be_fused_into_its_sum() {
        let [a, b] = [1.1f32, 1.3];
        let terms = [false, true].map(|is_negative| Term { is_negative, factors: 2 });
        let against_zero =
            |value: f32| judge(Operation::Sum(terms), &[a, b, b, a].map(float), Scalar::Float, [0, float(value).1]);
        assert!(matches!(against_zero(a.mul_add(b, -(a * b))), Verdict::Rounding(_)));
        assert!(matches!(against_zero(1e-5), Verdict::Forbidden(_)));
    }

    #[test]
    fn a_conversion_is_open_only_out_of_range_and_without_saturation() {
        let convert = |name, value| judge(builtin(name), &[float(value)], Scalar::Uchar, [0, 156]);
        assert!(matches!(convert("convert_uchar", -100.0), Verdict::Open(_)));
        assert!(matches!(convert("convert_uchar", f32::NAN), Verdict::Open(_)));
        assert!(matches!(convert("convert_uchar", 100.0), Verdict::Forbidden(_)));
        assert!(matches!(convert("convert_uchar_sat", -100.0), Verdict::Forbidden(_)));
    }

    #[test]
    fn integers_have_one_result_unless_they_overflow_or_divide_by_zero() {
        let compute = |operator, scalar, a: u64, b| {
            judge(Operation::Operator(operator), &[(scalar, a), (scalar, b)], scalar, [1, 2])
        };
        assert!(matches!(compute("+", Scalar::Int, 1, 1), Verdict::Forbidden(_)));
        assert!(matches!(compute("+", Scalar::Uint, 0xffff_ffff, 1), Verdict::Forbidden(_)));
        assert!(matches!(compute("+", Scalar::Int, 0x7fff_ffff, 1), Verdict::Open(_)));
        assert!(matches!(compute("%", Scalar::Uint, 7, 0), Verdict::Open(_)));
    }

    #[test]
    fn denormals_may_be_flushed() {
        let product = [float(1e-30), float(1e-10)];
        let verdict = judge(Operation::Operator("*"), &product, Scalar::Float, [0, float(1e-40).1]);
        assert!(matches!(verdict, Verdict::Open(_)));
    }
}
