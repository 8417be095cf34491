      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: sh ci.sh
      # A package has one folder for all systems.
      - name: Collect the plugin's folder
        if: runner.os == 'Linux'
        run: |
          npm prune --omit dev --no-audit --no-fund
          tar -cf "$RUNNER_TEMP/plugin.tar" --exclude=.git --exclude=check.xml -C .. "${PWD##*/}"
