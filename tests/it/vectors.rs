//! Published known answers.
