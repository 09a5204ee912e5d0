//! `#include` directives, and putting a program's include files into one flat folder.

use crate::schema::{IncludeLink, Includes};
use crate::text;

/// What follows `#include` on this line, without a trailing comment.
pub fn operand(line: &[u8]) -> Option<&[u8]> {
    let rest = line.trim_ascii_start().strip_prefix(b"#")?.trim_ascii_start().strip_prefix(b"include")?;
    let rest = rest.trim_ascii();
    let end = match rest.first()? {
        b'"' => rest.iter().skip(1).position(|&byte| byte == b'"')? + 2,
        b'<' => rest.iter().position(|&byte| byte == b'>')? + 1,
        _ => rest.windows(2).position(|pair| pair == b"//" || pair == b"/*").unwrap_or(rest.len()),
    };
    Some(rest[..end].trim_ascii())
}

impl Includes {
    /// The name of file `number` (from 1) in the flat folder. No trace can make it leave that folder.
    pub fn flat_name(&self, number: u32) -> Option<String> {
        let file = self.files.get((number as usize).checked_sub(1)?)?;
        Some(format!("{number}-{}", text::file_name(&file.name)))
    }

    /// `text` of file `from` (0 is the program's source), with each directive that capture resolved
    /// naming the flat file instead. Line numbers stay.
    pub fn redirect(&self, from: u32, text: &[u8]) -> Vec<u8> {
        let links: Vec<_> = self.links.iter().filter(|link| link.from == from).collect();
        let mut redirected = Vec::with_capacity(text.len());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            match self.redirect_line(&links, line) {
                Some(new_line) => redirected.extend(new_line),
                None => redirected.extend_from_slice(line),
            }
        }
        redirected
    }

    /// `None` where the line is no directive that one of `links` resolves.
    fn redirect_line(&self, links: &[&IncludeLink], line: &[u8]) -> Option<Vec<u8>> {
        let operand = operand(line)?;
        let link = links.iter().find(|link| link.operand == operand)?;
        let quoted = format!(" \"{}\"", self.flat_name(link.to)?);
        let start = line.windows(operand.len()).position(|part| part == operand)?;
        Some([&line[..start], quoted.as_bytes(), &line[start + operand.len()..]].concat())
    }

    /// Each file's flat name and redirected text.
    pub fn flat_files(&self) -> impl Iterator<Item = (String, Vec<u8>)> + '_ {
        (1..).zip(&self.files).filter_map(|(n, file)| Some((self.flat_name(n)?, self.redirect(n, &file.text))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::IncludeFile;

    #[test]
    fn only_resolved_directives_are_redirected() {
        let includes = Includes {
            files: vec![IncludeFile { name: b"../x.h".into(), text: Vec::new() }],
            links: vec![IncludeLink { from: 0, operand: b"M2S(DIR/x.h)".into(), to: 1 }],
        };
        let text = includes.redirect(0, b" # include M2S(DIR/x.h) /* why\n*/\n#include <y.h>\n");
        assert_eq!(text, b" # include  \"1-_x.h\" /* why\n*/\n#include <y.h>\n");
    }
}
