# Copy this to .github/workflows/podfit.yaml, and update-sizes to .github/update-sizes.
#
# It needs the secret PODFIT_KUBECONFIG, for an account that may read, and the variable PODFIT_REPOSITORY, with the Git URL of
# podfit's source. Allow Actions to create pull requests in the repository's settings.
name: podfit
on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:
permissions:
  contents: write
  pull-requests: write
concurrency: podfit
jobs:
  sizes:
    runs-on: ubuntu-latest
    env:
      PODFIT_BRANCH: podfit/sizes
    steps:
      - uses: actions/checkout@v4
      - name: Install podfit
        env:
          SOURCE: ${{ vars.PODFIT_REPOSITORY }}
        run: cargo install --locked --git "$SOURCE" podfit
      - name: Update the branch and its pull request
        env:
          GH_TOKEN: ${{ github.token }}
          PODFIT_KUBECONFIG: ${{ secrets.PODFIT_KUBECONFIG }}
        run: |
          export KUBECONFIG="$RUNNER_TEMP/kubeconfig"
          printf '%s' "$PODFIT_KUBECONFIG" >"$KUBECONFIG"
          # Add --kustomize, or --chart and --values, here.
          outcome=$(.github/update-sizes "$RUNNER_TEMP/summary.md" --namespace shop)
          # GitHub takes 65,536 characters.
          head -c 65000 "$RUNNER_TEMP/summary.md" >"$RUNNER_TEMP/body.md"
          open=$(gh pr list --head "$PODFIT_BRANCH" --state open --json number,isCrossRepository \
            --jq 'map(select(.isCrossRepository | not))[0].number // empty')
          if [[ $outcome == none ]]; then
            [[ -z $open ]] || gh pr close "$open" --delete-branch
          elif [[ -n $open ]]; then
            gh pr edit "$open" --body-file "$RUNNER_TEMP/body.md"
          else
            gh pr create --head "$PODFIT_BRANCH" --base "$GITHUB_REF_NAME" --title "Update pod sizes" \
              --body-file "$RUNNER_TEMP/body.md"
          fi
