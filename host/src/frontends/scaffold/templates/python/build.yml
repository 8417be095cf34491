      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sh ci.sh
      # A package has one folder for all systems. Compiled dependencies in vendor limit it to this
      # system and this version of Python.
      - name: Collect the plugin's folder
        if: runner.os == 'Linux'
        run: tar -cf "$RUNNER_TEMP/plugin.tar" --exclude=.git --exclude=.venv --exclude=check.xml -C .. "${PWD##*/}"
