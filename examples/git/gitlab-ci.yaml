# Add this job to .gitlab-ci.yml, copy update-sizes to ci/update-sizes, and create a pipeline schedule.
#
# It needs three variables. KUBECONFIG is of the type File, for an account that may read. GITLAB_TOKEN is a project access token
# with the scopes api and write_repository. PODFIT_IMAGE names an image with podfit, bash, git and glab, and with helm or
# kubectl if you use --chart or --kustomize.
podfit:
  image: $PODFIT_IMAGE
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: podfit
  variables:
    PODFIT_BRANCH: podfit/sizes
    GITLAB_HOST: $CI_SERVER_URL
  script:
    - git remote set-url origin "$CI_SERVER_PROTOCOL://podfit:$GITLAB_TOKEN@$CI_SERVER_FQDN/$CI_PROJECT_PATH.git"
    # Add --kustomize, or --chart and --values, here.
    - outcome=$(ci/update-sizes /tmp/summary.md --namespace shop)
    - open=$(glab mr list --source-branch "$PODFIT_BRANCH" --output json)
    - |
      description=$(head -c 100000 /tmp/summary.md)
      if [ "$outcome" = none ]; then
        [ "$open" = "[]" ] || glab mr close "$PODFIT_BRANCH"
      elif [ "$open" != "[]" ]; then
        glab mr update "$PODFIT_BRANCH" --description "$description"
      else
        glab mr create --source-branch "$PODFIT_BRANCH" --target-branch "$CI_COMMIT_REF_NAME" --title "Update pod sizes" \
          --description "$description" --remove-source-branch --yes
      fi
