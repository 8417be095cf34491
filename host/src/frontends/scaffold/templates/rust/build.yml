      - run: sh ci.sh
      - name: Collect the library
        run: |
          shopt -s nullglob
          cd "${CARGO_TARGET_DIR:-target}/release"
          tar -cf - ./*@LIBRARY@.{so,dylib,dll} >"$RUNNER_TEMP/plugin.tar"
