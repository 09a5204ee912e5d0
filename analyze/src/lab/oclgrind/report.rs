//! Reads the reports that Oclgrind prints.

#[derive(Debug, Default, PartialEq)]
pub struct Report<'a> {
    /// Its first line, such as `Invalid read of size 4 at global memory address 0x1000000000410`.
    pub title: &'a str,
    /// The kernel that it is about; `None` where the report was cut off before that.
    pub kernel: Option<&'a str>,
    /// The global ids of the work-items that it names: two for a race.
    pub work_items: Vec<&'a str>,
    pub places: Vec<Place<'a>>,
    /// `Only 40 out of 64 work-items executed barrier`.
    pub remark: Option<&'a str>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Place<'a> {
    pub instruction: &'a str,
    /// `None` for the program's own source.
    pub file: Option<&'a str>,
    pub line: usize,
    /// From 1; 0 where it is not known.
    pub column: usize,
}

/// A report is a line at the margin, and the indented lines after it.
pub fn parse(printed: &str) -> Vec<Report<'_>> {
    let mut reports = Vec::<Report>::new();
    let mut previous = "";
    for line in printed.lines().filter(|line| !line.trim().is_empty()) {
        if line.starts_with('\t')
            && let Some(report) = reports.last_mut()
        {
            let line = line.trim();
            report.kernel = report.kernel.or(line.strip_prefix("Kernel:").map(str::trim));
            report.work_items.extend(between(line, " Global(", ")"));
            report.places.extend(place(line, previous));
            if line.starts_with("Only ") {
                report.remark.get_or_insert(line);
            }
        } else {
            reports.push(Report { title: line, ..Report::default() });
        }
        previous = line.trim();
    }
    reports
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn place<'a>(line: &'a str, instruction: &'a str) -> Option<Place<'a>> {
    if line.starts_with("Debugging information not available") {
        return Some(Place { instruction, ..Place::default() });
    }
    let file = line.split_once(") of ")?.1.strip_suffix(':')?.rsplit('/').next().filter(|file| *file != "input.cl");
    let column = between(line, "(column ", ")").and_then(|column| column.parse().ok()).unwrap_or(0);
    let line = between(line, "At line ", " ")?.parse().ok()?;
    Some(Place { instruction, file, line, column })
}

impl Report<'_> {
    /// `global`, `local`, `private` or `constant`.
    pub fn space(&self) -> Option<&str> {
        self.title.split_once(" memory")?.0.rsplit(' ').next()
    }

    pub fn is_write(&self) -> bool {
        self.title.contains("Invalid write")
    }

    pub fn size(&self) -> Option<u64> {
        between(self.title, "of size ", " ")?.parse().ok()
    }

    /// Where in its buffer the address lies. The high bits number the buffer, in Oclgrind's own order.
    pub fn offset(&self) -> Option<i64> {
        let address = u64::from_str_radix(self.title.split_once("address 0x")?.1.trim(), 16).ok()?;
        let number_bits = if self.space() == Some("private") { 32 } else { 16 };
        Some((address << number_bits) as i64 >> number_bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_before_a_buffer_has_a_negative_offset() {
        let printed = "\nInvalid write of size 4 at global memory address 0xfffffffffffc\n\tKernel: k\n\
            \tEntity: Global(0,0,0) Local(0,0,0) Group(0,0,0)\n\t  store i32 1\n\
            \tAt line 7 (column 59) of /tmp/x/1-a.h:\n\t  o[i-1]=1;\n\t\n";
        let reports = parse(printed);
        assert_eq!((reports[0].size(), reports[0].offset(), reports[0].space()), (Some(4), Some(-4), Some("global")));
        assert_eq!(reports[0].places, [Place { instruction: "store i32 1", file: Some("1-a.h"), line: 7, column: 59 }]);
    }
}
