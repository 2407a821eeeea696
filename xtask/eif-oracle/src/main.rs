//! AWS's own reader and writer of enclave images. Both print the PCRs as JSON.
//!
//! ```text
//! eif-oracle read IMAGE [--split DIR]
//! eif-oracle write IMAGE KERNEL CMDLINE RAMDISK... [--sign KEY CERTIFICATE]
//! ```

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, File};
use std::path::Path;

use aws_nitro_enclaves_image_format::defs::{EifBuildInfo, EifIdentityInfo, EifSectionHeader};
use aws_nitro_enclaves_image_format::utils::eif_reader::EifReader;
use aws_nitro_enclaves_image_format::utils::{EifBuilder, SignKeyData};
use serde_json::json;
use sha2::{Digest, Sha384};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Pcrs = BTreeMap<String, String>;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let pcrs = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["read", image] => read(image, None)?,
        ["read", image, "--split", dir] => read(image, Some(dir.as_ref()))?,
        ["write", image, kernel, cmdline, ref ramdisks @ .., "--sign", key, certificate] => {
            let signer = SignKeyData::new(key, certificate.as_ref())?;
            write(image, kernel, cmdline, ramdisks, Some(signer))?
        }
        ["write", image, kernel, cmdline, ref ramdisks @ ..] => {
            write(image, kernel, cmdline, ramdisks, None)?
        }
        _ => return Err("expected `read` or `write`".into()),
    };
    println!("{}", json!(pcrs));
    Ok(())
}

/// Makes the checks of `nitro-cli describe-eif`, and saves each section as `DIR/INDEX`.
fn read(image: &str, split_into: Option<&Path>) -> Result<Pcrs> {
    let mut reader = EifReader::from_eif(image.to_owned())?;
    let pcrs = reader.get_measurements()?;
    if !reader.check_crc() {
        return Err("the CRC is wrong".into());
    }
    reader.get_metadata().ok_or("there is no metadata")?;
    if reader.signature_section.is_some() {
        reader.get_certificate_info(pcrs.clone())?;
        if reader.sign_check != Some(true) {
            return Err("the signature is not over this image's PCR0".into());
        }
    }
    if let Some(dir) = split_into {
        let header = reader.get_header();
        let bytes = fs::read(image)?;
        for index in 0..usize::from(header.num_sections) {
            let start = usize::try_from(header.section_offsets[index])? + EifSectionHeader::size();
            let len = usize::try_from(header.section_sizes[index])?;
            fs::write(dir.join(index.to_string()), &bytes[start..][..len])?;
        }
    }
    Ok(pcrs)
}

fn write(
    image: &str,
    kernel: &str,
    cmdline: &str,
    ramdisks: &[&str],
    signer: Option<SignKeyData>,
) -> Result<Pcrs> {
    let identity = EifIdentityInfo {
        img_name: "oracle".into(),
        img_version: "1".into(),
        build_info: EifBuildInfo {
            build_time: "2025-01-01T00:00:00Z".into(),
            build_tool: "eif-oracle".into(),
            build_tool_version: "1".into(),
            img_os: "Linux".into(),
            img_kernel: "unknown".into(),
        },
        docker_info: json!(null),
        custom_info: json!(null),
    };
    let mut builder =
        EifBuilder::new(kernel.as_ref(), cmdline.into(), signer, Sha384::new(), 0, identity);
    ramdisks.iter().for_each(|ramdisk| builder.add_ramdisk(ramdisk.as_ref()));
    Ok(builder.write_to(&mut File::create(image)?))
}
