use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Puts the shim at `folder/rbd`. By a rename, since the controller manager may run it at any moment.
pub fn install(folder: &Path) -> Result<(), String> {
    let source = std::env::current_exe()
        .map_err(|error| format!("cannot find this program: {error}"))?
        .with_file_name("rbd-shim");
    let partial = folder.join(format!(".rbd-{}", uuid::Uuid::new_v4()));
    let target = folder.join("rbd");
    let copy = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        fs::copy(&source, &partial)?;
        fs::set_permissions(&partial, Permissions::from_mode(0o755))?;
        fs::rename(&partial, &target)
    };
    copy().map_err(|error| {
        let _ = fs::remove_file(&partial);
        format!("cannot install {} as {}: {error}", source.display(), target.display())
    })
}
