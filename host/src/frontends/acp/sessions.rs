//! Opens, lists, closes and deletes sessions. A session's id is its key in the store.

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol_schema::v1::{self as acp, SessionId};
use parking_lot::Mutex;

use super::session::{ModelChoice, Session, SessionParams, absolute};
use super::text::one_line;
use crate::sessions::{Sessions, Transcript};
use crate::{Error, ErrorCode, Host, SessionKey, TurnRequest};

const PAGE_SIZE: usize = 50;

/// The stored sessions, and those of them that the editor has open.
pub(super) struct EditorSessions {
    host: Host,
    stored: Sessions,
    template: TurnRequest,
    open: Mutex<HashMap<SessionId, Arc<Session>>>,
}

impl EditorSessions {
    pub(super) fn new(host: &Host, template: TurnRequest) -> Result<Self, Error> {
        Ok(Self { host: host.clone(), stored: host.sessions()?, template, open: Mutex::default() })
    }

    /// An open session.
    pub(super) fn get(&self, id: &SessionId) -> Result<Arc<Session>, Error> {
        let session = self.open.lock().get(id).cloned();
        session.ok_or_else(|| not_found(id, "is not open; load or resume it, or start a new one"))
    }

    /// Opens a new session. Its first turn stores it.
    pub(super) async fn create(&self, params: SessionParams) -> Result<Arc<Session>, Error> {
        self.open(SessionKey::generate(), ModelChoice::None, params).await
    }

    /// Opens a session that is stored, or that is open already. `params` replace its earlier ones.
    pub(super) async fn reopen(
        &self,
        id: &SessionId,
        params: SessionParams,
    ) -> Result<Arc<Session>, Error> {
        let key = SessionKey::parse(&id.0)?;
        let open = self.get(id).map(|session| session.model_choice());
        let model = match (self.stored.session(&key).await?, open) {
            (_, Ok(unsaved @ ModelChoice::Unsaved(_))) | (None, Ok(unsaved)) => unsaved,
            (Some(stored), _) => stored.chosen_model.map_or(ModelChoice::None, ModelChoice::Saved),
            (None, Err(_)) => {
                return Err(not_found(id, "is not stored; it was deleted, or never had a prompt"));
            }
        };
        self.open(key, model, params).await
    }

    async fn open(
        &self,
        key: SessionKey,
        model: ModelChoice,
        params: SessionParams,
    ) -> Result<Arc<Session>, Error> {
        let session = Arc::new(Session::new(&self.host, &self.template, key, model, params)?);
        session.check_named_model().await?;
        self.open.lock().insert(SessionId::new(session.key.as_str()), Arc::clone(&session));
        Ok(session)
    }

    /// What a session has to replay, or `None` if it has had no turn.
    pub(super) async fn transcript(&self, key: &SessionKey) -> Result<Option<Transcript>, Error> {
        unless_missing(self.stored.conversation(key).await)
    }

    /// The session's MCP servers end when its last turn has ended.
    pub(super) fn close(&self, id: &SessionId) {
        self.open.lock().remove(id);
    }

    /// A session that is gone already counts as deleted.
    pub(super) async fn delete(&self, id: &SessionId) -> Result<acp::DeleteSessionResponse, Error> {
        unless_missing(self.stored.delete(&SessionKey::parse(&id.0)?).await)?;
        Ok(acp::DeleteSessionResponse::new())
    }

    /// One page of the stored sessions, the last used first.
    pub(super) async fn list(
        &self,
        acp::ListSessionsRequest { cwd, cursor, .. }: acp::ListSessionsRequest,
    ) -> Result<acp::ListSessionsResponse, Error> {
        let before = cursor.map(|cursor| cursor.parse()).transpose().map_err(|_| {
            Error::usage("`cursor` must be the `nextCursor` of an earlier `session/list`")
        })?;
        // The store has real paths. A folder that has been removed may still have sessions.
        let filter = cwd.as_deref().map(absolute).transpose()?;
        let real = filter.map(|path| dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned()));
        let mut page = self.stored.list_lasting(real.as_deref(), PAGE_SIZE + 1, before).await?;
        let next = (page.len() > PAGE_SIZE).then(|| page[PAGE_SIZE - 1].position.to_string());
        page.truncate(PAGE_SIZE);

        let mut listed = Vec::new();
        let titles = self.stored.titles(page.iter().map(|session| &session.key)).await?;
        for (session, title) in page.into_iter().zip(titles) {
            let folder = cwd.clone().or(session.workspace.map(Into::into)).unwrap_or_default();
            let info = acp::SessionInfo::new(session.key.to_string(), folder);
            listed.push(info.title(title).updated_at(session.updated.to_string()));
        }
        Ok(acp::ListSessionsResponse::new(listed).next_cursor(next))
    }
}

fn not_found(id: &SessionId, problem: &str) -> Error {
    let id = one_line(&id.0, 256);
    Error::new(ErrorCode::SessionNotFound, format_args!("the session {id:?} {problem}"))
}

fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == ErrorCode::SessionNotFound => Ok(None),
        other => other.map(Some),
    }
}
