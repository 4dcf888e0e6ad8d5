//! The embedded chain through its public interface.

mod calls;
mod fixture;
mod following;
mod genesis;
mod reading;
mod sealing;
