//! What every model API accepts as the name of a tool.

pub(crate) const MAX_NAME_LEN: usize = 64;

/// Whether every model API accepts this character in a name or an id.
pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}
