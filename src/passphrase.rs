//! Where the passphrase of a backup comes from.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use modelkin_home::backup::Passphrase;
use modelkin_home::files;

const MAX_FILE_LEN: u64 = 4096;

#[derive(clap::Args)]
pub struct PassphraseArgs {
    /// A file with the backup's passphrase, of 16 or more characters [default: ask on the terminal]
    #[arg(long, value_name = "FILE", env = "MODELKIN_PASSPHRASE_FILE")]
    passphrase_file: Option<PathBuf>,
}

impl PassphraseArgs {
    /// Returns the passphrase of an existing backup.
    pub fn read_existing(&self) -> Result<Passphrase, String> {
        Passphrase::new(self.read_text("Passphrase: ")?)
    }

    /// Returns the passphrase for a new backup. A typed one must be typed twice.
    pub fn read_new(&self) -> Result<Passphrase, String> {
        let text = self.read_text("New passphrase, of 16 or more characters: ")?;
        if self.passphrase_file.is_none() && self.read_text("Repeat it: ")? != text {
            return Err("the two passphrases differ".to_owned());
        }
        Passphrase::new(text)
    }

    fn read_text(&self, prompt: &str) -> Result<String, String> {
        match &self.passphrase_file {
            Some(path) => files::read_text(path, MAX_FILE_LEN).map_err(|error| error.to_string()),
            None if io::stdin().is_terminal() => rpassword::prompt_password(prompt)
                .map_err(|error| format!("cannot read the passphrase from the terminal: {error}")),
            None => Err("a backup is encrypted, and standard input is not a terminal\n  help: give --passphrase-file, or set MODELKIN_PASSPHRASE_FILE".to_owned()),
        }
    }
}
