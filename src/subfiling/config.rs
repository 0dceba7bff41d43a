//! A set's config file, and the names of its parts.
//!
//! `docs/subfiling.md` has the format. The id, in decimal, takes the inode's place in the names if another set
//! has those, if the subfiles are in another folder or in one that not all ranks see, or if `replace` made the
//! set. Inodes get reused, and clearing an old set must never hit a newer one.
//!
//! `h5fuse` writes over the stub without truncating it. So closing extends the subfiles over any hole in the
//! first 30 bytes, and empties the stub of a shorter set. On a file system without extended attributes the
//! mark stays, and `h5fuse` leaves its end after such a set's bytes.

use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::layout::Striping;
use crate::store::lookup;
use crate::store::{Access, Mark};
use crate::{Error, Result};

/// Enough for the most subfiles with the longest names.
const LONGEST: u64 = 32 << 20;
const KEYS: [&str; 5] =
    ["stripe_size", "aggregator_count", "subfile_count", "hdf5_file", "subfile_dir"];
/// Format 1 has neither of these lines. They come first, because `h5fuse` takes all that follows
/// the last of the other keys for names of subfiles.
const FORMAT_KEY: &str = "sharedfp_format";
const ID_KEY: &str = "sharedfp_id";
const FORMAT: usize = 2;
const DAMAGED: &str = "this config is damaged";
const INFIX: &str = ".subfile_";
const SUFFIX: &str = ".config";

/// What a config says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    /// What its stub carries too. Format 1, which is also HDF5's, has none.
    pub id: Option<u64>,
    /// The stripe size and the number of subfiles.
    pub striping: Striping,
    /// How many the job that made the set had.
    pub concentrators: usize,
    /// Where the stub was then.
    pub stub: PathBuf,
    /// Where the subfiles were then.
    pub folder: PathBuf,
    /// What the subfiles' names start with.
    pub stem: OsString,
}

/// What the names of a new set's config and subfiles start with.
pub fn stem(stub_name: &OsStr, inode: u64) -> OsString {
    [stub_name, format!("{INFIX}{inode}").as_ref()].join(OsStr::new(""))
}

/// The name of the config of the set with this stem.
pub fn config_name(stem: &OsStr) -> OsString {
    [stem, SUFFIX.as_ref()].join(OsStr::new(""))
}

/// The stub's name and inode, if this is a config's name.
pub fn split_config_name(name: &OsStr) -> Option<(&OsStr, u64)> {
    let bytes = name.as_bytes().strip_suffix(SUFFIX.as_bytes())?;
    let (stub_name, rest) = bytes.split_at(memchr::memmem::rfind(bytes, INFIX.as_bytes())?);
    let stub_name = OsStr::from_bytes(stub_name);
    let inode = str::from_utf8(&rest[INFIX.len()..]).ok()?.parse().ok()?;
    (config_name(&stem(stub_name, inode)) == name).then_some((stub_name, inode))
}

/// The stem, if this is a config's or a subfile's name.
pub fn stem_of(name: &OsStr) -> Option<&OsStr> {
    let bytes = name.as_bytes();
    let start = memchr::memmem::rfind(bytes, INFIX.as_bytes())? + INFIX.len();
    let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (stem, rest) = bytes.split_at(start + digits);
    let is_subfile = || {
        let (index, count) = str::from_utf8(rest).ok()?.strip_prefix('_')?.split_once("_of_")?;
        let (index, count): (usize, usize) = (index.parse().ok()?, count.parse().ok()?);
        Some((1..=count).contains(&index) && rest == ending(index - 1, count).as_bytes())
    };
    let is_part = digits > 0 && (rest == SUFFIX.as_bytes() || is_subfile()?);
    is_part.then_some(OsStr::from_bytes(stem))
}

/// The subfiles whose paths start with `base`, which is a folder and a stem.
pub fn subfiles(base: &Path, count: usize) -> Vec<PathBuf> {
    let path =
        |index| [base.as_os_str(), ending(index, count).as_ref()].join(OsStr::new("")).into();
    (0..count).map(path).collect()
}

fn ending(index: usize, count: usize) -> String {
    format!("_{:0digits$}_of_{count}", index + 1, digits = count.ilog10() as usize + 1)
}

impl Config {
    /// Parses the file at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = Vec::new();
        let file = lookup::open(path, Access::READ);
        let read = file.and_then(|it| it.take(LONGEST).read_to_end(&mut text).map_err(Error::os));
        read.and_then(|_| Self::parse(&text)).map_err(|error| error.about(path))
    }

    /// Allows for what an editor does to spaces and line ends.
    pub fn parse(text: &[u8]) -> Result<Self> {
        if text.contains(&0) {
            return Err(damaged("it has NUL bytes").hint("if it is UTF-16, save it as UTF-8"));
        }
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let mut lines = Lines((1..).zip(lines).filter(|(_, line)| !line.is_empty()));

        let number = |value: &[u8]| str::from_utf8(value).ok()?.parse::<usize>().ok();
        let path = |value: &[u8]| Some(OsStr::from_bytes(value).into());
        let mut id = None;
        if text.trim_ascii_start().starts_with(FORMAT_KEY.as_bytes()) {
            let format = lines.setting(FORMAT_KEY, "NUMBER", number)?;
            if format < FORMAT {
                return Err(damaged(format!("format {format} has no line {FORMAT_KEY}")));
            } else if format > FORMAT {
                let cause =
                    format!("this config has format {format}, and we read only 1 and {FORMAT}");
                return Err(Error::new(ErrorKind::InvalidData, cause).hint("use a later sharedfp"));
            }
            id = Some(lines.setting(ID_KEY, "16 HEX DIGITS", Mark::parse_id)?);
        }
        let stripe = lines.setting(KEYS[0], "BYTES", number)?;
        let concentrators = lines.setting(KEYS[1], "NUMBER", number)?;
        let count = lines.setting(KEYS[2], "NUMBER", number)?;
        let striping = Striping::new(stripe as u64, count)
            .map_err(|it| it.concerning(ErrorKind::InvalidData, DAMAGED))?;
        let stub = lines.setting(KEYS[3], "PATH", path)?;
        let folder = lines.setting(KEYS[4], "PATH", path)?;
        let mut stem = None;
        for index in 0..count {
            let ending = ending(index, count);
            lines.next(&format!("the subfile name that ends in {ending}"), |name| {
                let own = name.strip_suffix(ending.as_bytes())?;
                (own == *stem.get_or_insert(own)).then_some(())
            })?;
        }
        if let Some((number, _)) = lines.0.next() {
            return Err(damaged(format!("line {number} follows the last of {count} subfiles")));
        }
        let stem = OsStr::from_bytes(stem.unwrap_or_default()).to_owned();
        Ok(Self { id, striping, concentrators, stub, folder, stem })
    }

    /// Fails if the text would not read back the same.
    pub fn to_text(&self) -> Result<Vec<u8>> {
        let count = self.striping.count();
        let numbers = [self.striping.stripe() as usize, self.concentrators, count];
        let paths = [&self.stub, &self.folder].map(|path| path.as_os_str().to_owned());
        let values = numbers.map(|number| OsString::from(number.to_string())).into_iter();
        let settings = KEYS.iter().zip(values.chain(paths));
        let settings = settings.map(|(key, value)| [key.as_ref(), &*value].join(OsStr::new("=")));
        let names = subfiles(self.stem.as_ref(), count).into_iter().map(PathBuf::into_os_string);
        let header = |id| format!("{FORMAT_KEY}={FORMAT}\n{ID_KEY}={}\n", Mark::format_id(id));
        let mut text = self.id.map(header).unwrap_or_default().into_bytes();
        for line in settings.chain(names) {
            text.extend_from_slice(line.as_bytes());
            text.push(b'\n');
        }
        if Self::parse(&text).as_ref() != Ok(self) {
            let Self { stub, folder, .. } = self;
            return Err(Error::invalid(format!("a config cannot name {stub:?} and {folder:?}"))
                .hint("use names with no line break, and no space at either end"));
        }
        Ok(text)
    }
}

/// The lines that are not blank, with their numbers.
struct Lines<I>(I);

impl<'t, I: Iterator<Item = (usize, &'t [u8])>> Lines<I> {
    fn next<T>(&mut self, expected: &str, parse: impl FnOnce(&'t [u8]) -> Option<T>) -> Result<T> {
        let Some((number, line)) = self.0.next() else {
            return Err(damaged(format!("it ends before {expected}")));
        };
        parse(line).ok_or_else(|| {
            let start = String::from_utf8_lossy(&line[..line.len().min(300)]);
            damaged(format!("line {number} should be {expected}, and is {start:?}"))
        })
    }

    fn setting<T>(&mut self, key: &str, form: &str, parse: fn(&[u8]) -> Option<T>) -> Result<T> {
        self.next(&format!("{key}={form}"), |line| {
            let value = line.strip_prefix(key.as_bytes())?.trim_ascii().strip_prefix(b"=")?;
            parse(Some(value.trim_ascii()).filter(|value| !value.is_empty())?)
        })
    }
}

fn damaged(why: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::InvalidData, format!("{DAMAGED}: {}", why.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "stripe_size=7\naggregator_count=1\nsubfile_count=2\nhdf5_file=/a b/f=1\n\
        subfile_dir=/c\nf=1.subfile_9_1_of_2\nf=1.subfile_9_2_of_2\n";

    #[test]
    fn it_reads_back_also_after_an_editor() {
        let config = Config::parse(TEXT.as_bytes()).unwrap();
        assert_eq!((config.striping.stripe(), config.stub.to_str()), (7, Some("/a b/f=1")));
        assert_eq!(config.to_text().unwrap(), TEXT.as_bytes());
        for edited in [
            TEXT.replace('\n', "\r\n"),
            TEXT.replace('\n', " \t\n\n  "),
            TEXT.replace("e=", "e = ").replace("t=", "t\t=  "),
            format!("\u{feff}{}", TEXT.trim_end()),
        ] {
            assert_eq!(Config::parse(edited.as_bytes()).as_ref(), Ok(&config), "{edited:?}");
        }
    }

    #[test]
    fn format_2_has_an_id_and_a_later_one_is_refused() {
        let text = format!("sharedfp_format=2\nsharedfp_id=00000000000000ff\n{TEXT}");
        let config = Config::parse(text.as_bytes()).unwrap();
        assert_eq!((config.id, config.to_text().unwrap()), (Some(255), text.clone().into()));
        for (from, to, says) in [
            ("format=2\n", "format=3\nnew=1\n", "format 3"),
            ("format=2", "format=0", "damaged"),
            ("00ff", "ff", "line 2 should be sharedfp_id"),
        ] {
            let error = Config::parse(text.replace(from, to).as_bytes()).unwrap_err();
            assert!(error.to_string().contains(says), "{error}");
        }
    }

    #[test]
    fn damage_is_named() {
        for (from, to, says) in [
            ("=7", "=7k", "line 1 should be stripe_size=BYTES"),
            ("=7", "=0", "stripe size is 0"),
            ("count=2", "count=99999999999", "not from 1 to 65536"),
            ("count=2", "count=3", "line 6 should be the subfile name that ends in _1_of_3"),
            ("=/c", "=", "line 5"),
            ("9_2", "8_2", "line 7"),
            ("2_of_2\n", "2_of_2\nmore", "line 8 follows"),
            ("\n", "\0\n", "UTF-16"),
        ] {
            let error = Config::parse(TEXT.replace(from, to).as_bytes()).unwrap_err();
            assert!(error.to_string().contains(says), "{error}");
        }
        for len in 0..TEXT.len() - 1 {
            let error = Config::parse(&TEXT.as_bytes()[..len]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData);
        }
    }

    #[test]
    fn a_path_cannot_add_a_line() {
        let config = Config::parse(TEXT.as_bytes()).unwrap();
        for stub in ["/f\nsubfile_dir=/d", "/f "] {
            assert!(Config { stub: stub.into(), ..config.clone() }.to_text().is_err());
        }
    }

    #[test]
    fn names_follow_the_format() {
        assert_eq!(subfiles("d/s".as_ref(), 10)[0], Path::new("d/s_01_of_10"));
        assert_eq!(subfiles("d/s".as_ref(), 9)[8], Path::new("d/s_9_of_9"));
        let split = |name: &'static str| split_config_name(name.as_ref());
        assert_eq!(split("a.subfile_1.subfile_23.config"), Some(("a.subfile_1".as_ref(), 23)));
        assert_eq!(split("a.subfile_+2.config").or(split("a.subfile_2_1_of_1")), None);
        for (ending, is_part) in
            [(".config", true), ("_03_of_12", true), ("_0_of_0", false), ("_1_of_1.bak", false)]
        {
            let name = format!("a.subfile_2{ending}");
            assert_eq!(stem_of(name.as_ref()), is_part.then_some("a.subfile_2".as_ref()));
        }
    }
}
