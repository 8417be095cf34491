//! Reports on an agent's program, for `doctor` and `models`.

use tackroom_plugin_api::Diagnosis;
use tackroom_plugin_api::agent::{find_version, read_output};
use uuid::Uuid;

use crate::agent::Agent;
use crate::connection::Connection;
use crate::error::Error;
use crate::folder;
use crate::launch::Launch;

pub async fn diagnose(agent: &Agent) -> Diagnosis {
    let found = match Launch::without_turn(agent, &Uuid::new_v4().to_string()) {
        Ok(launch) if agent.has_profile() => with_profile(agent, &launch).await,
        Ok(launch) => by_greeting(agent, &launch).await,
        Err(error) => Err((error, String::new())),
    };
    found.unwrap_or_else(|(error, last_output)| match error {
        Error::Missing(missing, remedy) => Diagnosis {
            problem: Some(missing.to_string()),
            remedy: Some(remedy),
            ..Diagnosis::default()
        },
        error => Diagnosis {
            problem: Some(error.into_failure(agent, true, &last_output).message),
            ..Diagnosis::default()
        },
    })
}

/// Opening a session would take seconds, so this only looks for the places where a login is kept.
async fn with_profile(agent: &Agent, launch: &Launch) -> Result<Diagnosis, (Error, String)> {
    let _folder = launch.folder.as_deref().map(folder::Temporary);
    let version = async {
        launch.folder.iter().try_for_each(|it| folder::prepare(it, &launch.settings))?;
        read_output(launch.version_command(agent)).await.map_err(Error::Start)
    };
    let version = find_version(&version.await.map_err(|error| (error, String::new()))?);

    let settings = &launch.settings;
    let copied = settings.copy.iter().flat_map(|copied| &copied.from);
    let is_inherited = |name: &std::ffi::OsString| {
        let name = name.to_string_lossy();
        settings.inherit.iter().any(|listed| name.starts_with(listed.trim_end_matches('*')))
    };
    let may_be_logged_in = agent.profile.works_without_login
        || agent.program.has_variables()
        || launch.env.keys().any(is_inherited)
        || copied.chain(settings.links.values()).any(|file| file.exists());
    let login = agent.profile.login.as_ref().filter(|_| !may_be_logged_in);
    Ok(Diagnosis {
        version: version.map(|it| it.to_string()),
        logged_in: login.map(|_| false),
        problem: None,
        remedy: login.map(|login| format!("Run `{login}` to log in")),
    })
}

async fn by_greeting(agent: &Agent, launch: &Launch) -> Result<Diagnosis, (Error, String)> {
    let mut connection = Connection::start(agent, launch).map_err(|it| (it, String::new()))?;
    let greeting = connection.initialize(agent).await;
    let info = greeting.map_err(|error| (error, connection.last_output()))?.agent_info;
    Ok(Diagnosis { version: info.map(|info| info.version), ..Diagnosis::default() })
}
