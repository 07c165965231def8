name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each night starts from the corpus that the one before it saved.
concurrency: nightly

env:
  # The corpus has a branch of its own, since GitHub evicts a cache that is unused for 7 days.
  CORPUS_BRANCH: kfuzz-corpus

jobs:
  corpus:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - name: Look for the corpus
        run: |
          found=$(git ls-remote origin "refs/heads/$CORPUS_BRANCH")
          if [ -n "$found" ]; then exit 0; fi
          git switch --orphan "$CORPUS_BRANCH"
          git -c user.name=kfuzz -c user.email=kfuzz@invalid commit --allow-empty -m "Start a corpus"
          git push origin "$CORPUS_BRANCH"
          echo "::error::The branch $CORPUS_BRANCH was missing, so an empty corpus was started." \
            "Unless this is the first night, earlier findings are lost: restore the branch."
          exit 1

  fuzz:
    needs: corpus
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 55
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install .
      - uses: actions/checkout@v6
        with:
          ref: ${{ env.CORPUS_BRANCH }}
          path: corpus
      # The run's id is new each night, and the same in every shard.
      - name: Fuzz
        continue-on-error: true # the merge gives the verdict
        timeout-minutes: 40 # before the job's, which leaves time to upload what was found
        run: >-
          kfuzz run --seed ${{ github.run_id }} --shard ${{ matrix.shard }}/${{ strategy.job-total }}
          --time 30m --corpus corpus --out shards/${{ matrix.shard }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shards
          if-no-files-found: error # the shard failed as it started
          overwrite: true

  report:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install .
      - uses: actions/checkout@v6
        with:
          ref: ${{ env.CORPUS_BRANCH }}
          path: corpus
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
          merge-multiple: true # or the layout would differ when only one shard has an artifact
      - name: Merge
        run: kfuzz report shards/* --corpus corpus --out report
      - name: Summarise
        if: ${{ !cancelled() && hashFiles('report/summary.md') != '' }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          overwrite: true
      # A run started by hand on another branch may find faults that the default branch lacks.
      - name: Save the corpus
        if: >-
          !cancelled() && hashFiles('report/run.json') != '' &&
          (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch)
        working-directory: corpus
        run: |
          touch findings/.keep # git keeps no empty folder
          git add --all
          git -c user.name=kfuzz -c user.email=kfuzz@invalid commit --allow-empty -m "Run $GITHUB_RUN_ID"
          git push origin "HEAD:$CORPUS_BRANCH"
