      - if: runner.os == 'Windows'
        run: echo CC=gcc >>"$GITHUB_ENV"
      - run: sh ci.sh
      - name: Collect the library
        run: |
          shopt -s nullglob
          tar -cf - ./*@LIBRARY@.{so,dylib,dll} >"$RUNNER_TEMP/plugin.tar"
