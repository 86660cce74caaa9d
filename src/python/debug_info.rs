//! Takes the debugging information out of an interpreter's programs and libraries.
//!
//! No byte that a program loads moves, and every section keeps its number, so the symbols still name its functions.
//! The result is in images' digests: the same file must always give the same bytes.

use std::collections::BTreeSet;

use object::LittleEndian as Little;
use object::elf::{ET_DYN, ET_EXEC, FileHeader64, SHT_SYMTAB, SectionHeader64, Sym64};
use object::pod::{bytes_of, from_bytes_mut};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};

type Header = FileHeader64<Little>;
type Section = SectionHeader64<Little>;

/// What the tables of symbols and of sections need. A section's own alignment is of its address, and these have none.
const ALIGNMENT: usize = 8;

/// Leaves any other file as it is.
pub fn strip(file: &mut Vec<u8>) {
    let Some(tail) = Tail::of(file) else { return };
    let Ok((header, _)) = from_bytes_mut::<Header>(file) else { return };
    header.e_shoff.set(Little, tail.table as u64);
    file.truncate(tail.start);
    file.extend(tail.bytes);
}

/// What follows the loaded part of a stripped file: the other sections that stay, and then the table of all.
struct Tail {
    start: usize,
    bytes: Vec<u8>,
    /// Where the table is in the file.
    table: usize,
}

impl Tail {
    /// Absent if there is nothing to take out.
    fn of(file: &[u8]) -> Option<Self> {
        let header = Header::parse(file).ok()?;
        // An object file has relocations that point into its debugging information.
        if !header.is_little_endian() || ![ET_EXEC, ET_DYN].contains(&header.e_type(Little)) {
            return None;
        }
        let sections = header.sections(Little, file).ok()?;
        if !ends_with_table(header, sections.len(), file) {
            return None;
        }
        let start = loaded_size(header, file)?;
        let is_in_tail =
            |section: &Section| section.file_range(Little).is_some_and(|(offset, _)| offset >= start as u64);
        let mut removed = BTreeSet::new();
        for (index, section) in sections.enumerate() {
            if is_in_tail(section) && sections.section_name(Little, section).ok()?.starts_with(b".debug_") {
                removed.insert(index.0);
            }
        }
        if removed.is_empty() || sections.iter().any(|section| must_stay_whole(section, &sections, start)) {
            return None;
        }

        let mut tail = Self { start, bytes: Vec::new(), table: 0 };
        let mut table = Vec::new();
        for (index, section) in sections.enumerate() {
            if removed.contains(&index.0) {
                // An entry of zeros stands for no section.
                table.extend([0; size_of::<Section>()]);
                continue;
            }
            let mut section = *section;
            if is_in_tail(&section) {
                let offset = match section.sh_type(Little) {
                    SHT_SYMTAB => tail.append(&symbols_outside(&removed, &mut section, file)?),
                    _ => tail.append(section.data(Little, file).ok()?),
                };
                section.sh_offset.set(Little, offset as u64);
            }
            table.extend(bytes_of(&section));
        }
        tail.table = tail.append(&table);
        Some(tail)
    }

    /// Returns where they are in the file.
    fn append(&mut self, bytes: &[u8]) -> usize {
        let offset = (self.start + self.bytes.len()).next_multiple_of(ALIGNMENT);
        self.bytes.resize(offset - self.start, 0);
        self.bytes.extend(bytes);
        offset
    }
}

/// Whether `section` would break: it is only partly loaded, or it knows the symbols by their numbers.
fn must_stay_whole(section: &Section, sections: &SectionTable<'_, Header>, loaded: usize) -> bool {
    let loaded = loaded as u64;
    let (offset, size) = section.file_range(Little).unwrap_or_default();
    let is_partly_loaded = offset < loaded && offset.saturating_add(size) > loaded;
    let linked = sections.section(section.link(Little));
    is_partly_loaded || linked.is_ok_and(|linked| linked.sh_type(Little) == SHT_SYMTAB)
}

/// The symbols of `table` that are in none of the `removed` sections. It corrects the counts in `table`.
fn symbols_outside(removed: &BTreeSet<usize>, table: &mut Section, file: &[u8]) -> Option<Vec<u8>> {
    let symbols: &[Sym64<Little>] = table.data_as_array(Little, file).ok()?;
    let first_global = table.sh_info(Little) as usize;
    let mut kept = Vec::new();
    let mut locals = 0;
    for (position, symbol) in symbols.iter().enumerate() {
        if !removed.contains(&symbol.st_shndx.get(Little).into()) {
            kept.extend(bytes_of(symbol));
            locals += u32::from(position < first_global);
        }
    }
    table.sh_size.set(Little, kept.len() as u64);
    table.sh_info.set(Little, locals);
    Some(kept)
}

/// A linker writes the table last. What follows it, such as the zip at the end of Tcl's library, is found by its place.
fn ends_with_table(header: &Header, sections: usize, file: &[u8]) -> bool {
    let size = (sections * size_of::<Section>()) as u64;
    header.e_shoff(Little).checked_add(size) == Some(file.len() as u64)
}

/// The end of the last segment.
fn loaded_size(header: &Header, file: &[u8]) -> Option<usize> {
    let segments = header.program_headers(Little, file).ok()?;
    let mut end = header.e_phoff(Little).checked_add(size_of_val(segments) as u64)?;
    for segment in segments {
        let (offset, size) = segment.file_range(Little);
        end = end.max(offset.checked_add(size)?);
    }
    usize::try_from(end).ok().filter(|end| (size_of::<Header>()..=file.len()).contains(end))
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::LazyLock;

    use proptest::prelude::*;

    use super::*;
    use crate::system::process;

    const SOURCE: &str = "#include <stdio.h>\n\
        __asm__(\".pushsection .debug_own\\nin_debug_section: .byte 0\\n.popsection\");\n\
        static int twice(int number) { return 2 * number; }\n\
        int main(void) { printf(\"%d\", twice(21)); }\n";

    static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| compiled(&[]));

    fn compiled(flags: &[&str]) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.c"), SOURCE).unwrap();
        process::succeed(Command::new("cc").args(["-g", "a.c", "-o", "a"]).args(flags).current_dir(&folder)).unwrap();
        std::fs::read(folder.path().join("a")).unwrap()
    }

    fn stripped(file: &[u8]) -> Vec<u8> {
        let mut file = file.to_vec();
        strip(&mut file);
        file
    }

    /// What a shell's `script` prints, with `file` as the program `a`. It must not complain.
    fn printed(file: &[u8], script: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("given"), file).unwrap();
        let script = format!("install given a && {script}");
        let output = Command::new("sh").args(["-c", &script]).current_dir(&folder).output().unwrap();
        assert_eq!((output.status.code(), String::from_utf8(output.stderr).unwrap()), (Some(0), String::new()));
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn a_program_loses_its_debugging_information_and_nothing_else() {
        for flags in [&[][..], &["-no-pie"], &["-gz"]] {
            let whole = compiled(flags);
            let small = stripped(&whole);
            assert!(small.len() < whole.len());
            assert!(printed(&whole, "readelf --sections a").contains(".debug_info"));
            assert!(!printed(&small, "readelf --sections a").contains(".debug_"));
            assert_eq!(printed(&small, "./a"), "42");
            let others = "readelf --segments --string-dump=.comment a";
            assert_eq!(printed(&small, others), printed(&whole, others));
            assert!(printed(&whole, "readelf --symbols a").contains("in_debug_section"));
            assert!(!printed(&small, "readelf --symbols a").contains("in_debug_section"));
            assert_eq!(printed(&small, "nm a"), printed(&whole, "strip --strip-debug a && nm a"));
            assert_eq!(stripped(&small), small);
        }
    }

    #[test]
    fn a_file_with_relocations_or_an_appendix_stays_and_so_does_a_text() {
        let with_appendix = [&PROGRAM[..], b"PK"].concat();
        for file in [compiled(&["-c"]), compiled(&["-Wl,--emit-relocs"]), with_appendix, SOURCE.into(), Vec::new()] {
            assert_eq!(stripped(&file), file);
        }
    }

    #[test]
    fn a_program_with_a_section_that_is_only_partly_loaded_stays() {
        let mut file = PROGRAM.clone();
        let header = Header::parse(&*file).unwrap();
        let last_loaded = loaded_size(header, &file).unwrap() as u64 - 1;
        let (section, _) = from_bytes_mut::<Section>(&mut file[PROGRAM.len() - 2 * size_of::<Section>()..]).unwrap();
        section.sh_offset.set(Little, last_loaded);
        assert_eq!(stripped(&file), file);
    }

    /// What each segment holds, but for the place of the table of sections.
    fn loaded(file: &[u8]) -> Option<Vec<Vec<u8>>> {
        let mut file = file.to_vec();
        let segments = Header::parse(&*file).ok()?.program_headers(Little, &*file).ok()?.to_vec();
        from_bytes_mut::<Header>(&mut file).ok()?.0.e_shoff.set(Little, 0);
        segments.iter().map(|segment| Some(segment.data(Little, &*file).ok()?.to_vec())).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        /// The changes fall on the first headers and on the table of sections.
        #[test]
        fn whatever_its_headers_say_a_program_keeps_what_it_loads(changes in prop::collection::vec((-2500_isize..900, any::<u8>()), 1..8)) {
            let mut file = PROGRAM.clone();
            for (position, byte) in changes {
                let position = position.rem_euclid(file.len().cast_signed()).cast_unsigned();
                file[position] = byte;
            }
            prop_assert_eq!(loaded(&stripped(&file)), loaded(&file));
        }
    }
}
