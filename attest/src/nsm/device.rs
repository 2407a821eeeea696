use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::Path;

use aws_nitro_enclaves_nsm_api::{api, driver};

use super::{Error, Request};
use crate::extended_pcr;

pub(super) const PATH: &str = "/dev/nsm";

#[derive(Debug)]
pub(super) struct Device(File);

impl Device {
    /// AWS's `nsm_init` would report every failure as -1.
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        match File::options().read(true).write(true).open(path) {
            Ok(file) => Ok(Self(file)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::NoDevice),
            Err(error) => Err(Error::file("open", path)(error)),
        }
    }

    pub(super) fn attest(&self, request: Request) -> Result<Vec<u8>, Error> {
        let request = api::Request::Attestation {
            user_data: request.user_data.map(Into::into),
            nonce: request.nonce.map(Into::into),
            public_key: request.public_key.map(Into::into),
        };
        match driver::nsm_process_request(self.0.as_raw_fd(), request) {
            api::Response::Attestation { document } => Ok(document),
            other => Err(Error::Device(format!("{other:?}"))),
        }
    }

    /// The value is read after the lock, so nothing else can have gone into it at any time.
    pub(super) fn extend_and_lock(&self, pcr: u8, data: &[u8]) -> Result<(), Error> {
        let index = pcr.into();
        let call = |request| driver::nsm_process_request(self.0.as_raw_fd(), request);
        let expect = |is_locked, value: [u8; 48]| match call(api::Request::DescribePCR { index }) {
            api::Response::DescribePCR { lock, data } if lock == is_locked && data == value => {
                Ok(())
            }
            api::Response::DescribePCR { .. } => Err(Error::PcrInUse(pcr)),
            other => Err(Error::Device(format!("{other:?}"))),
        };
        expect(false, [0; 48])?;
        let extend = api::Request::ExtendPCR { index, data: data.to_vec() };
        for request in [extend, api::Request::LockPCR { index }] {
            if let api::Response::Error(code) = call(request) {
                return Err(Error::Device(format!("{code:?}")));
            }
        }
        expect(true, extended_pcr(data))
    }

    /// The device chooses how much each reply holds.
    pub(super) fn fill_random(&self, mut bytes: &mut [u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            match driver::nsm_process_request(self.0.as_raw_fd(), api::Request::GetRandom) {
                api::Response::GetRandom { random } if !random.is_empty() => {
                    let (filled, rest) = bytes.split_at_mut(random.len().min(bytes.len()));
                    filled.copy_from_slice(&random[..filled.len()]);
                    bytes = rest;
                }
                other => return Err(Error::Device(format!("{other:?}"))),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_device_says_that_this_is_no_enclave() {
        let dir = tempfile::tempdir().unwrap();
        let error = Device::open(&dir.path().join("nsm")).unwrap_err();
        assert!(error.to_string().contains("not a Nitro enclave"), "{error}");
    }

    #[test]
    fn a_refused_ioctl_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let device = Device::open(file.path()).unwrap();
        for outcome in [device.attest(Request::default()).map(drop), device.fill_random(&mut [0])] {
            assert!(matches!(outcome, Err(Error::Device(_))), "{outcome:?}");
        }
    }
}
