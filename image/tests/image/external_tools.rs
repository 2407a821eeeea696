//! Against programs that we did not write.

use crate::signing::SIGN;
use crate::support::Fixture;
use crate::tar_headers::awkward_attributes;

#[test]
#[ignore = "needs GNU tar, cpio, gzip and zstd"]
fn what_tar_packed_is_what_cpio_unpacks() {
    for (format, compress) in [("gnu", "gzip"), ("posix", "zstd"), ("gnu", "zstd_in_frames")] {
        let fixture = Fixture::new();
        let long = "long-name-".repeat(20);
        fixture.shell(&format!(
            r#"zstd_in_frames() {{
                cat >whole
                head -c 1000 whole | zstd; printf 'P*M\030\002\000\000\000hi'; tail -c +1001 whole | zstd
            }}
            mv rootfs tree && cd tree
            mkdir -p {long}/{long} 'with space' && seq 100000 >{long}/{long}/numbers && : >empty
            ln {long}/{long}/numbers hard && ln -s {long}/{long}/numbers soft && mkfifo fifo
            chmod 2750 'with space' && chmod 604 empty && cd ..
            mkdir archive && tar -C tree --format={format} -cf layer.tar .
            {compress} <layer.tar >archive/layer
            printf '{{"rootfs":{{"diff_ids":["sha256:%.64s"]}}}}' "$(sha256sum layer.tar)" >archive/config
            echo '[{{"Config":"config","Layers":["layer"]}}]' >archive/manifest.json
            tar -C archive -cf rootfs ."#
        ));
        fixture.write("ramdisk", fixture.image("-- /app").section(4));
        fixture.shell(
            r#"mkdir out && cd out && cpio -i --quiet <../ramdisk && cd rootfs
            rm -r dev etc proc run sys tmp
            list() { (cd "$1" && find . -mindepth 1 -printf '%p %y %m %n %l\n' | sort); }
            test "$(list .)" = "$(list ../../tree)"
            diff -r -x fifo . ../../tree"#,
        );
    }
}

#[test]
#[ignore = "needs GNU tar"]
fn a_sparse_member_is_refused_and_not_stored_as_its_map() {
    for format in ["gnu", "posix"] {
        let fixture = Fixture::new();
        fixture.shell(&format!(
            "mv rootfs tree && truncate -s 1M tree/holes && echo end >>tree/holes
             tar -C tree --sparse --format={format} -cf rootfs ."
        ));
        fixture.build("-- /app").failed(2, "sparse");
    }
}

#[test]
#[ignore = "needs openssl"]
fn the_pcrs_are_those_that_openssl_computes() {
    let fixture = Fixture::new();
    fixture.shell(
        "openssl ecparam -name secp384r1 -genkey -out key
         openssl req -new -x509 -sha384 -subj /CN=test -key key -out certificate
         openssl x509 -in certificate -outform der -out der",
    );
    let image = fixture.image(SIGN);
    (0..5).for_each(|index| fixture.write(&index.to_string(), image.section(index)));
    let expected = fixture.shell(
        r#"pcr() {
            printf 'PCR%s: ' "$1" && shift
            { head -c 48 /dev/zero; cat "$@" | openssl sha384 -binary; } | openssl sha384 -r | cut -c-96
        }
        pcr 0 0 1 3 4; pcr 1 0 1 3; pcr 2 4; pcr 8 der"#,
    );
    assert_eq!(fixture.run("measure out.eif").passed().stdout, expected);
}

#[test]
#[ignore = "needs GNU tar"]
fn pax_records_mean_what_they_mean_to_gnu_tar() {
    let fixture = Fixture::of_layers([awkward_attributes()]);
    fixture.write("layer.tar", awkward_attributes().done());
    let listing = fixture.shell("tar --numeric-owner -tvf layer.tar");
    let image = fixture.image("");
    let files = image.app();
    assert_eq!(listing.lines().count(), image.own_names().len() + 1);
    for line in listing.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let ours = &files[&format!("rootfs/{}", fields[5])];
        assert_eq!(fields[1], format!("{}/{}", ours.owner[0], ours.owner[1]), "{line}");
        match fields.get(7) {
            Some(target) => assert_eq!(target.as_bytes(), ours.body, "{line}"),
            None => assert_eq!(fields[2], ours.body.len().to_string(), "{line}"),
        }
    }
}
